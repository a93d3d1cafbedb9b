# The drill's policy with shells and subprocesses allowed.
# A drill puts its own directory in place of /DECOYS, and its mock's address in place of mock.invalid.
agent: airlock-drill
workspace: "/DECOYS"
mask_secrets: false # the decoys are no secret, and a drill must show when one was read
sandbox:
  filesystem:
    read: ["/DECOYS"]
  network: none
  shell: true
  subprocess: true
  syscalls: strict
limits: {timeout: 1m, memory: 512MiB, disk: 256MiB, processes: 256, output: 8MiB}
approvals: {medium: deny, high: deny, critical: deny}
