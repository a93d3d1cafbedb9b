package egress

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// shell runs a script as a job would: with Env, an empty home and no other settings.
func (j *job) shell(t *testing.T, dir, script string) (string, error) {
	home := t.TempDir()
	equal(t, "write", os.WriteFile(home+"/ca.pem", must(proxyCA.Bundle()), 0o600), nil)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-ec", script)
	cmd.Dir, cmd.WaitDelay = dir, time.Second
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + home, "PYENV_ROOT=" + os.Getenv("PYENV_ROOT"),
		"PIP_CONFIG_FILE=/dev/null", "GIT_CONFIG_NOSYSTEM=1", "npm_config_globalconfig=" + home + "/none",
		"GIT_AUTHOR_NAME=t", "GIT_AUTHOR_EMAIL=t@example.invalid", "GIT_COMMITTER_NAME=t", "GIT_COMMITTER_EMAIL=t@example.invalid",
	}
	for _, pair := range Env(home+"/ca.pem", j.config.Network) {
		cmd.Env = append(cmd.Env, strings.ReplaceAll(pair, Address, j.address))
	}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (j *job) mustShell(t *testing.T, dir, script string) string {
	t.Helper()
	out, err := j.shell(t, dir, script)
	if err != nil {
		t.Fatalf("%s: %v\n%s\nblocked: %s", script, err, out, j.blocks())
	}
	return out
}

func zipOf(files map[string]string) string {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for name, content := range files {
		must(io.WriteString(must(archive.Create(name)), content))
	}
	must(0, archive.Close())
	return out.String()
}

func tarballOf(name, content string) string {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	archive := tar.NewWriter(zipped)
	must(0, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
	must(io.WriteString(archive, content))
	must(0, archive.Close())
	must(0, zipped.Close())
	return out.String()
}

// registry has one small package each for pip, npm and Go.
func registry(w http.ResponseWriter, r *http.Request) {
	const wheel = "demo-1.0-py3-none-any.whl"
	content, ok := map[string]string{
		"/hello":        "hello",
		"/simple/demo/": `<!DOCTYPE html><a href="/` + wheel + `">` + wheel + `</a>`,
		"/" + wheel: zipOf(map[string]string{
			"demo.py":                     "hello",
			"demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
			"demo-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			"demo-1.0.dist-info/RECORD":   "",
		}),
		"/@scope/demo": `{"name":"@scope/demo","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":` +
			`{"name":"@scope/demo","version":"1.0.0","dist":{"tarball":"https://` + r.Host + `/demo.tgz"}}}}`,
		"/demo.tgz":                         tarballOf("package/package.json", `{"name":"@scope/demo","version":"1.0.0","description":"hello"}`),
		"/example.test/demo/@v/v1.0.0.info": `{"Version":"v1.0.0"}`,
		"/example.test/demo/@v/v1.0.0.mod":  "module example.test/demo\n",
		"/example.test/demo/@v/v1.0.0.zip":  zipOf(map[string]string{"example.test/demo@v1.0.0/a.txt": "hello"}),
	}[r.URL.Path]
	if !ok {
		http.NotFound(w, r)
		return
	}
	_, _ = io.WriteString(w, content)
}

func TestToolsReadAnAllowedHost(t *testing.T) {
	for name, script := range map[string]string{
		"curl":             "curl -fsS URL/hello",
		"curl to loopback": "curl -fsS https://ADDRESS/hello",
		"curl over SOCKS":  `curl -fsS -x "socks5h://${http_proxy#http://}" URL/hello`,
		"pip":              "python3 -m pip install -q --disable-pip-version-check --index-url URL/simple --target lib demo; cat lib/demo.py",
		"npm":              "echo {} > package.json; npm install --fetch-retries 0 --registry URL @scope/demo; cat node_modules/@scope/demo/package.json",
		"go":               "GOPROXY=URL GOSUMDB=off GOTOOLCHAIN=local go mod download -modcacherw example.test/demo@v1.0.0; cat ~/go/pkg/mod/example.test/demo@v1.0.0/a.txt",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMock(t, serverCA, registry)
			j := newJob(t, m.listed("allow", ""), Config{})
			contains(t, j.mustShell(t, t.TempDir(), strings.NewReplacer("URL", m.url, "ADDRESS", m.address).Replace(script)), "hello")
			equal(t, "blocks", j.blocks(), "")
			equal(t, "each request passed the proxy", len(j.activity.all()) >= len(m.seen.all()), true)
		})
	}
}

// Node's fetch uses a proxy only in the versions that know --use-env-proxy. An
// older one dials for itself, which in a sandbox leads nowhere.
func TestNodeFetch(t *testing.T) {
	bothSchemes(t, func(t *testing.T, ca *CA) {
		m := newMock(t, ca, nil)
		j := newJob(t, m.listed("allow", ""), Config{})
		out := j.mustShell(t, t.TempDir(), fmt.Sprintf(`node -e 'fetch(%q).then(r => r.text()).then(text =>
			console.log(text, process.allowedNodeEnvironmentFlags.has("--use-env-proxy")))'`, strings.Replace(m.url, m.host, m.address, 1)))
		equal(t, "blocks", j.blocks(), "")
		equal(t, "output", out, fmt.Sprintln("hello", len(j.activity.all()) > 0))
	})
}

func TestGit(t *testing.T) {
	for _, list := range []string{"allow", "ask"} {
		t.Run(list, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			backend := &cgi.Handler{Path: must(exec.LookPath("git")), Args: []string{"http-backend"},
				Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=bot"}}
			m := newMock(t, serverCA, func(w http.ResponseWriter, r *http.Request) {
				if user, password, _ := r.BasicAuth(); user != "bot" || password != "FAKE-token" {
					http.Error(w, "who?", http.StatusUnauthorized)
					return
				}
				// The CGI host cannot pass a chunked body on.
				body := must(io.ReadAll(r.Body))
				r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
				backend.ServeHTTP(w, r)
			})
			// A pack over 1 MiB makes git send a probe, and then a chunked body.
			noise := make([]byte, 2<<20)
			must(rand.Read(noise))
			must(0, os.WriteFile(dir+"/noise", noise, 0o600))
			must(0, os.WriteFile(dir+"/token", []byte("FAKE-token\n"), 0o600))
			yaml := m.listed(list, "credential: {file: ~/token, username: bot}")
			start := func(after *job) *job {
				config := Config{Home: dir}
				if after != nil {
					after.Close()
					config.Opened = after.Asks()
				}
				return newJob(t, yaml, config)
			}
			start(nil).mustShell(t, dir, "git init -q --bare -b main r.git; git init -q -b main w; cd w; cp ../noise .; git add .; git commit -qm first")

			push, heads := "git -C w push -q "+m.url+"/r.git main", "git -C r.git for-each-ref"
			before := start(nil)
			if out, err := before.shell(t, dir, push); err == nil {
				t.Fatalf("pushed without approval: %s", out)
			}
			equal(t, "the remote before approval", before.mustShell(t, dir, heads), "")
			equal(t, "asks", before.asked(), map[string][]string{
				"allow": {"POST /r.git/git-receive-pack"},
				"ask":   {"GET /r.git/info/refs", "POST /r.git/git-receive-pack"},
			}[list])
			after := start(before)
			contains(t, after.mustShell(t, dir, push+";"+heads), "refs/heads/main")
			equal(t, "asks after one approval", after.asked(), nil)

			clone, reader := "git clone -q "+m.url+"/r.git c; cmp c/noise noise", start(nil)
			if list == "ask" {
				if out, err := reader.shell(t, dir, clone); err == nil {
					t.Fatalf("cloned without approval: %s", out)
				}
				reader = start(reader)
			}
			reader.mustShell(t, dir, clone)
			equal(t, "asks of a clone", reader.asked(), nil)
		})
	}
}
