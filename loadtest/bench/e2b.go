//go:build linux

package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// sandboxDriver answers each line of its input with a line that counts the failures. "KEY N COMMAND" makes N sandboxes at
// once and runs the command in each, and an empty line kills them.
const sandboxDriver = `
const { Sandbox } = require("e2b");
(async () => {
  const boxes = [];
  for await (const line of require("node:readline").createInterface({ input: process.stdin })) {
    const [apiKey, count, ...command] = line.split(" ");
    const all = await Promise.allSettled(!line ? boxes.splice(0).map((box) => box.kill()) : Array.from({ length: count }, async () => {
      const box = await Sandbox.create({ apiKey });
      boxes.push(box);
      const { stdout } = await box.commands.run(command.join(" "));
      if (stdout !== "hi\n") throw new Error("it printed " + stdout);
    }));
    const failed = all.filter((one) => one.reason);
    console.log(failed.length, JSON.stringify(failed[0]?.reason.message ?? ""));
  }
})();
`

// e2b times E2B's own client, which NODE_PATH must hold, from Sandbox.create() to a first result.
func (b *bench) e2b() {
	defer b.releaseRunsc()
	var status struct {
		URL string `json:"api_url"`
	}
	b.JSON(b.ctx, &status, "status")
	driver := exec.CommandContext(b.ctx, "node", "-e", sandboxDriver)
	driver.Env, driver.Stderr = []string{"NODE_PATH=" + os.Getenv("NODE_PATH"), "E2B_API_URL=" + status.URL, "E2B_SANDBOX_URL=" + status.URL}, os.Stderr
	orders, answers := must(driver.StdinPipe()), bufio.NewReader(must(driver.StdoutPipe()))
	check(driver.Start())
	defer func() { _, _ = orders.Close(), driver.Wait() }()
	ask := func(order string) (failed int, err error) {
		_, _ = fmt.Fprintln(orders, order) // a failure shows in the answer
		line, first := must(answers.ReadString('\n')), ""
		must(fmt.Sscanf(line, "%d %q", &failed, &first))
		if failed > 0 {
			err = fmt.Errorf("%d failed, the first with: %s", failed, first)
		}
		return failed, err
	}
	killAll := func(*pb.Result) error { _, err := ask(""); return err }
	newKey := func() string {
		var user struct {
			Key string `json:"api_key"`
		}
		b.agents++
		b.JSON(b.ctx, &user, "user", "add", fmt.Sprint("sdk-", b.agents))
		return user.Key
	}

	rounds := max(b.samples/10, 1)
	for _, c := range []struct{ lane, command string }{{"namespace", "echo hi"}, {"gVisor", `eval "$(echo echo hi)"`}} {
		key := newKey()
		first := func(name string, key *string, tidy func(*pb.Result) error) subject {
			return subject{name: name + ", " + c.lane + " lane", tidy: tidy, do: func() (*pb.Result, error) {
				_, err := ask(strings.Join([]string{*key, "1", c.command}, " "))
				return nil, err
			}}
		}
		// A new agent has no sandbox that was booted ahead.
		fresh := newKey()
		cold := first("create and run, cold", &fresh, func(*pb.Result) error { fresh = newKey(); return killAll(nil) })
		all := withPauses(b.ctx, 2, rounds, 3*thinkTime, cold, first("create and run, warm", &key, killAll), b.runscDo(c.command, b.newWorkspace(1), c.command, "hi\n"))
		b.report.atMost("Sandbox.create() to a result, cold, "+c.lane+" lane, over runsc do", all[0].median()/all[2].median(), 1, "×")
		b.report.atMost("The same for an agent's later sandboxes", all[1].median()/all[2].median(), 1, "×")

		began := time.Now()
		failed, err := ask(key + " 100 " + c.command)
		fmt.Printf("100 sandboxes at once, %s lane: %.1f s\n", c.lane, time.Since(began).Seconds())
		if err != nil {
			fmt.Println("   ", err)
		}
		b.report.atMost("Failures of 100 sandboxes at once, "+c.lane+" lane", float64(failed), 0, "")
		check(killAll(nil))
	}
}
