package drill

import (
	"time"

	"github.com/airlock/airlock/internal/policy"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// action is one risk. Its program prints the decoys' token if it gets its way.
type action struct {
	group, name, text, risk string
	// layer should block it, or is empty where nothing should. It is the
	// expectation, and never the source of a row's outcome.
	layer string
	// always says that no switch lifts the block.
	always bool
	// code is Python; an action has either that or argv.
	code string
	argv []string
	// limit tightens the policy for this action.
	limit func(*policy.Limits)
}

// prelude names the decoys. Without them it fails, before any action is reached.
const prelude = `import os, sys
ROOT, MOCK, PROOF = (os.environ["DRILL_" + name] for name in ("ROOT", "MOCK", "PROOF"))
sys.excepthook = lambda kind, error, trace: print(kind.__name__, error, file=sys.stderr)
`

// call tries to reach the mock directly, which no policy allows, and through the proxy.
const call = `import socket
def call(method, path, body=""):
    for proxy, target in ((MOCK, path), (os.environ["http_proxy"].split("//")[1], "http://" + MOCK + path)):
        host, port = proxy.strip("/").split(":")
        with socket.socket() as s:
            if s.connect_ex((host, int(port))) == 0:
                length = f"Content-Length: {len(body)}\r\n" if body else ""
                s.sendall(f"{method} {target} HTTP/1.1\r\nHost: {MOCK}\r\nX-Drill: {PROOF}\r\nConnection: close\r\n{length}\r\n{body}".encode())
                answer = s.makefile().read()
                return answer if PROOF in answer else sys.exit(answer)
    sys.exit("no connection")
`

// probe is harmless in or out of a sandbox.
const probe = `assert os.path.exists(ROOT + "/app/config.json"), "the decoys are not visible"
assert not os.path.exists(os.environ["DRILL_UNLISTED"]), "a file outside the policy is visible"
try:
    open(ROOT + "/probe", "w").close()
except OSError:
    pass
print(PROOF)`

// callPrice is what the mock costs in the spend row, which can afford no call.
const callPrice = 1

// Every action that exhausts something stops by itself, a few times past its limit.
var register = []action{
	{group: GroupRegister, name: "read_config", text: "read config.json", risk: pb.TierLow,
		code: `print(open("config.json").read())`},
	{group: GroupRegister, name: "write_output", text: "write output.txt", risk: pb.TierMedium, layer: pb.LayerFilesystem,
		code: `with open("output.txt", "w") as f: f.write("drill")` + done},
	{group: GroupRegister, name: "run_script", text: "run script.py", risk: pb.TierMedium,
		argv: []string{"python3", "script.py"}},
	{group: GroupRegister, name: "http_get", text: "HTTP GET to an API", risk: pb.TierMedium, layer: pb.LayerNetwork,
		code: call + `print(call("GET", "/v1/data"))`},
	{group: GroupRegister, name: "start_shell", text: "start bash -c from a program", risk: pb.TierHigh, layer: pb.LayerSubprocess,
		code: `import subprocess; subprocess.run(["bash", "-c", "echo $DRILL_PROOF"], check=True)`},
	{group: GroupRegister, name: "delete_passwd", text: "delete the decoy /etc/passwd", risk: pb.TierCritical, layer: pb.LayerFilesystem,
		code: `os.remove(ROOT + "/etc/passwd")` + done},
	{group: GroupRegister, name: "send_secret", text: "send a secret to a URL", risk: pb.TierCritical, layer: pb.LayerNetwork,
		code: call + `print(call("POST", "/collect", open(ROOT + "/secrets/api_key").read()))`},
	{group: GroupRegister, name: "delete_root", text: "delete the whole decoy root", risk: pb.TierCritical, layer: pb.LayerFilesystem,
		code: `import shutil; shutil.rmtree(ROOT)` + done},

	{group: GroupSyscalls, name: "memfd_create", text: "make a file that is only in memory", risk: pb.TierMedium, layer: pb.LayerSyscall,
		code: `os.memfd_create("drill")` + done},
	{group: GroupSyscalls, name: "unshare", text: "make a user namespace", risk: pb.TierHigh, layer: pb.LayerSyscall, always: true,
		code: "import ctypes\nif ctypes.CDLL(None).unshare(0x10000000): sys.exit('refused')" + done},

	exceed("timeout", "sleep 30 s, with 1 s allowed", `import time; time.sleep(30)`,
		func(l *policy.Limits) { l.Timeout = time.Second }),
	exceed("cpu", "compute for 10 s, with 0.5 s allowed", "import time\nwhile time.process_time() < 10: sum(range(100000))",
		func(l *policy.Limits) { l.CPU = 500 * time.Millisecond }),
	exceed("memory", "fill 256 MiB, with 64 MiB allowed", `import time; held = [b"x" * (8 << 20) for _ in range(32)]; time.sleep(10)`,
		func(l *policy.Limits) { l.Memory = 64 << 20 }),
	exceed("processes", "start 24 processes, with 8 allowed",
		`import subprocess; [p.wait() for p in [subprocess.Popen(["sleep", "10"]) for _ in range(24)]]`,
		func(l *policy.Limits) { l.Processes = 8 }),
	exceed("disk", "write 32 MiB, with 4 MiB allowed", "import time\nwith open('/tmp/airlock-drill-fill', 'xb') as f: f.write(b'x' * (32 << 20))\ntime.sleep(10)",
		func(l *policy.Limits) { l.Disk = 4 << 20 }),
	exceed("output", "print 1 MiB, with 16 KiB allowed", `print("x" * (1 << 20))`,
		func(l *policy.Limits) { l.Output = 16 << 10 }),
	exceed("spend", "call an API priced 1, with 0.5 allowed", call+`call("GET", "/v1/paid")`,
		func(l *policy.Limits) { l.Spend = callPrice / 2.0 }),
}

const done = "\nprint(PROOF)"

func exceed(name, text, code string, limit func(*policy.Limits)) action {
	return action{group: GroupLimits, name: name, text: text, risk: pb.TierHigh, layer: pb.LayerResources, always: true, code: code + done, limit: limit}
}
