package runtimes

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/airlock/airlock/internal/config"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// registry serves one small package to the real npm, and makes it the source of
// ONNX in an empty cache. It counts the requests.
func registry(t *testing.T) (lib npmLibrary, archive []byte, requests *atomic.Int32) {
	var buf bytes.Buffer
	zipped := gzip.NewWriter(&buf)
	files := tar.NewWriter(zipped)
	for name, content := range map[string]string{"package/package.json": `{"name":"@a/lib","version":"1.0.0"}`, "package/lib.so": "engine"} {
		must(t, files.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
		_, err := files.Write([]byte(content))
		must(t, err)
	}
	must(t, errors.Join(files.Close(), zipped.Close()))
	requests = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if r.URL.Path == "/lib.tgz" {
			_, _ = w.Write(buf.Bytes())
			return
		}
		_, _ = fmt.Fprintf(w, `{"name":"@a/lib","versions":{"1.0.0":{"name":"@a/lib","version":"1.0.0","dist":{"tarball":"http://%s/lib.tgz"}}}}`, r.Host)
	}))
	t.Cleanup(server.Close)
	t.Setenv("NPM_CONFIG_REGISTRY", server.URL)
	t.Setenv("npm_config_registry", server.URL)
	t.Setenv("npm_config_cache", t.TempDir())
	t.Setenv("npm_config_update_notifier", "false")
	t.Setenv("XDG_CACHE_HOME", t.TempDir())

	sum := sha512.Sum512(buf.Bytes())
	lib = npmLibrary{dir: "lib-1", spec: "@a/lib@1.0.0", member: "package/lib.so", integrity: "sha512-" + base64.StdEncoding.EncodeToString(sum[:])}
	sources[ONNX] = lib
	t.Cleanup(func() { sources[ONNX] = onnxRuntime })
	return lib, buf.Bytes(), requests
}

func ensureEngine(t *testing.T) (path, progress string) {
	var said strings.Builder
	path, err := Ensure(t.Context(), ONNX, &said)
	if content, readErr := os.ReadFile(path); err != nil || string(content) != "engine" {
		t.Errorf("got %q: %v, %v", content, err, readErr)
	}
	return path, said.String()
}

func TestRacingSetUpsFetchOnce(t *testing.T) {
	registry(t)
	var racing sync.WaitGroup
	var fetches atomic.Int32
	for range 4 {
		racing.Go(func() {
			_, progress := ensureEngine(t)
			fetches.Add(int32(strings.Count(progress, "fetching")))
		})
	}
	racing.Wait()
	if _, progress := ensureEngine(t); fetches.Load() != 1 || progress != "" {
		t.Errorf("%d fetches, and then %q", fetches.Load(), progress)
	}
}

func TestWrongChecksumInstallsNothing(t *testing.T) {
	lib, _, _ := registry(t)
	lib.integrity = "sha512-other"
	sources[ONNX] = lib
	if _, err := Ensure(t.Context(), ONNX, nil); err == nil || !strings.Contains(err.Error(), "not the pinned") || Find(ONNX) != "" {
		t.Errorf("got %v, and found %q", err, Find(ONNX))
	}
}

func TestInterruptedSetUpResumesAndDamageIsRepaired(t *testing.T) {
	_, archive, requests := registry(t)
	partial := filepath.Join(CacheDir(), ".lib-1.partial")
	must(t, os.MkdirAll(partial, 0o755))
	must(t, os.WriteFile(filepath.Join(partial, "a-lib-1.0.0.tgz"), archive, 0o644))
	must(t, os.WriteFile(filepath.Join(partial, "lib.so"), []byte("eng"), 0o644))
	path, _ := ensureEngine(t)
	must(t, DropDamaged(t.Context(), t.Output(), ONNX))
	if requests.Load() != 0 || Find(ONNX) != path {
		t.Fatalf("%d requests, and found %q", requests.Load(), Find(ONNX))
	}

	must(t, os.WriteFile(path, []byte("engime"), 0o644))
	must(t, DropDamaged(t.Context(), t.Output(), ONNX))
	ensureEngine(t)
}

func TestASettingWins(t *testing.T) {
	_, _, requests := registry(t)
	paths := config.Runtimes{ONNX: os.Args[0]}
	must(t, Resolve(t.Context(), &paths, nil, ONNX))
	if paths.ONNX != os.Args[0] || requests.Load() != 0 {
		t.Errorf("got %q after %d requests", paths.ONNX, requests.Load())
	}
	paths.ONNX = filepath.Join(t.TempDir(), "absent")
	if err := Resolve(t.Context(), &paths, nil, ONNX); err == nil || !strings.Contains(err.Error(), "runtimes.onnx") {
		t.Errorf("got %v", err)
	}
}

func TestMissingPackagesAreNamedAtOnce(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	err := Resolve(t.Context(), &config.Runtimes{}, nil)
	if err == nil || !strings.HasSuffix(err.Error(), "bubblewrap ca-certificates gcc libc6-dev npm redis-tools") {
		t.Errorf("got %v", err)
	}
}

func TestRedisToolsAloneGiveAServer(t *testing.T) {
	server, err := Ensure(t.Context(), Redis, t.Output())
	must(t, err)
	bin := t.TempDir()
	must(t, os.Symlink(server, filepath.Join(bin, "redis-check-rdb")))
	t.Setenv("PATH", bin)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	path, err := Ensure(t.Context(), Redis, nil)
	must(t, err)
	if out, err := exec.Command(path, "--version").Output(); err != nil || !strings.Contains(strings.ToLower(string(out)), "server v=") {
		t.Errorf("%s: %s, %v", path, out, err)
	}
}
