"""Local copies of objects, kept current by watches."""
