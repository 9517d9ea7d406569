- hosts: localhost
  gather_facts: false
  tasks:
    - name: Schedule the harvest
      kubernetes.core.k8s:
        definition:
          apiVersion: batch/v1
          kind: CronJob
          metadata:
            name: "{{ ansible_operator_meta.name }}"
            namespace: "{{ ansible_operator_meta.namespace }}"
          spec:
            schedule: "{{ harvest_schedule }}"
            jobTemplate:
              spec:
                template:
                  spec:
                    restartPolicy: Never
                    containers:
                      - name: harvest
                        image: busybox
