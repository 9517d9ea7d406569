- name: Greet
  kubernetes.core.k8s:
    definition:
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: "{{ ansible_operator_meta.name }}{{ suffix }}"
        namespace: "{{ ansible_operator_meta.namespace }}"
      data:
        seen: "{{ seen | to_json }}"
  vars:
    seen:
      display_name: "{{ display_name }}"
      pin: "{{ pin }}"
      keys: "{{ tags_by_key | dict2items | map(attribute='key') }}"
      whole: "{{ _drivers_shardctl_io_app_spec }}"
      connection: "{{ ansible_connection }}"
