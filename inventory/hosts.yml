# Each remote host is reached as `ssh NAME` reaches it. Add ansible_host and ansible_user where that is not enough.
all:
  hosts:
    local:
      ansible_connection: local
      rig_runtime: process
      rig_services:
        smollm2: {role: smollm2-135m, port: 18080}
  children:
    blackwell:
      hosts:
        spark:
          rig_services:
            qwen3.6-35b: {role: qwen36-35b-mtp-turbo, port: 30000}
            gemma4-26b: {role: gemma4-26b-turbo, port: 30001}
        rtx5090:
          rig_services:
            qwen3.6-27b: {role: qwen36-27b-q5, port: 8080}
        rtx5060ti:
          rig_services:
            qwen3.6-35b: {role: qwen36-35b-iq3, port: 11433, args: {no-mmproj-offload: true}}
    ada:
      hosts:
        rtx4090:
          rig_services:
            qwen3.6-27b: {role: qwen36-27b-dflash-speed-image, port: 8082}
    ampere:
      hosts:
        rtx3090:
          rig_services:
            qwen3.6-27b: {role: qwen36-27b-dflash-precision, port: 8082}
