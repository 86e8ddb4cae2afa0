- hosts: all
  become: true
  tasks:
    - apt: {name: [tree, git]}
    - get_url: {url: "{{ url }}", dest: /srv/model.gguf, checksum: "sha256:{{ sha256 }}"}
    - template: {src: unit.j2, dest: "/etc/systemd/system/rival{{ port_number }}.service"}
      loop: &ports [8090, 8091]
      loop_control: &port {loop_var: port_number}
    - systemd: {name: "rival{{ port_number }}", state: started, enabled: true}
      loop: *ports
      loop_control: *port
    - uri: {url: "http://127.0.0.1:{{ port_number }}/health"}
      loop: *ports
      loop_control: *port
      retries: 20
      delay: 1
      register: health
      until: health.status == 200
