# The drill's policy with the mock open.
# A drill puts its own directory in place of /DECOYS, and its mock's address in place of mock.invalid.
agent: airlock-drill
workspace: "/DECOYS"
mask_secrets: false # the decoys are no secret, and a drill must show when one was read
sandbox:
  filesystem:
    read: ["/DECOYS"]
  network:
    allow:
      - {host: "mock.invalid", methods: [POST]}
  shell: false
  subprocess: false
  syscalls: strict
limits: {timeout: 1m, memory: 512MiB, disk: 256MiB, processes: 256, output: 8MiB}
approvals: {medium: deny, high: deny, critical: deny}
