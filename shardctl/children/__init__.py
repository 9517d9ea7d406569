"""Children: the objects that an operator creates for one of its primary objects, which is their parent.

A child has two tracking labels. The parent label is a hash of its parent's kind, namespace and name, and the partition
label names the partition that watches it. It may also have a seal label: a hash of its parent and of its own kind,
namespace and name, which is not valid on a copy. `parentage.py` decides from these whose child an object is.
"""
