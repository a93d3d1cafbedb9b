package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/script"
)

var (
	linkedLibrary = regexp.MustCompile(`=> (/\S+)`)
	// glibc stays the host's, since it must match the host's loader.
	glibc = regexp.MustCompile(`^lib(c|m|dl|rt|pthread)\.so`)
)

// bundle copies one of Debian's programs to runtimes/name in root, with the libraries that it loads and their licences.
func bundle(program, root, name string) {
	target := filepath.Join(root, "runtimes", name)
	files := map[string]string{program: target}
	for _, match := range linkedLibrary.FindAllStringSubmatch(run("ldd", program), -1) {
		if base := filepath.Base(match[1]); !glibc.MatchString(base) {
			files[match[1]] = filepath.Join(filepath.Dir(target), "lib", base)
		}
	}
	for from, to := range files {
		run("install", "-D", from, to)
		copyDebianLicence(from, filepath.Join(root, "licenses", "debian"))
	}
	// Unlike a RUNPATH, an RPATH also holds for what the libraries load.
	run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/lib", target)
}

// copyDebianLicence names the directory after the source package and its version, so that the source can be found.
func copyDebianLicence(file, to string) {
	file = script.Must(filepath.EvalSymlinks(file))
	pkg, _, _ := strings.Cut(run("dpkg-query", "--search", "*"+strings.TrimPrefix(file, "/usr")), ": ")
	source := run("dpkg-query", "--show", "--showformat=${source:Package}_${source:Version}", pkg)
	pkg, _, _ = strings.Cut(pkg, ":")
	copyInto(filepath.Join(to, source), "/usr/share/doc/"+pkg+"/copyright")
}

const control = `Package: airlock
Version: %s
Architecture: %s
Maintainer: The Airlock project
Section: devel
Priority: optional
Depends: libc6 (>= %s), libstdc++6, bash
Homepage: https://github.com/airlock/airlock
Description: guard for the shell commands of AI agents
 Runs each command in a sandbox, on a copy-on-write view of your files, and
 applies its changes only by policy or approval.
`

// The profile is installed only where AppArmor would stop the sandboxes, and can read it.
const postinst = `#!/bin/sh
set -e
if [ "$1" = configure ] && [ -e /proc/sys/kernel/apparmor_restrict_unprivileged_userns ] && [ -e /etc/apparmor.d/abi/4.0 ]; then
	/opt/airlock/airlock deploy apparmor > /etc/apparmor.d/airlock
	apparmor_parser -r /etc/apparmor.d/airlock || echo "airlock: the AppArmor profile was not loaded; see 'airlock doctor'" >&2
fi
`

const prerm = `#!/bin/sh
set -e
if [ "$1" = remove ] && grep -qs '"/opt/airlock/airlock"' /etc/apparmor.d/airlock; then
	apparmor_parser -R /etc/apparmor.d/airlock || true
	rm /etc/apparmor.d/airlock
fi
`

// debianPackage moves root into a package, as /opt/airlock.
func (r *release) debianPackage(root string) string {
	version, libc := debianVersion(r.version), strings.Fields(run("getconf", "GNU_LIBC_VERSION"))[1]
	tree := filepath.Join(filepath.Dir(root), "deb")
	run("install", "-d", tree, tree+"/DEBIAN", tree+"/opt", tree+"/usr/bin")
	script.Check(errors.Join(
		os.Rename(root, tree+"/opt/airlock"),
		os.Symlink("/opt/airlock/airlock", tree+"/usr/bin/airlock"),
		os.CopyFS(tree+"/usr/lib/systemd/system", os.DirFS("deploy/systemd")),
		os.WriteFile(tree+"/DEBIAN/control", fmt.Appendf(nil, control, version, runtime.GOARCH, libc), 0o644),
		os.WriteFile(tree+"/DEBIAN/postinst", []byte(postinst), 0o755),
		os.WriteFile(tree+"/DEBIAN/prerm", []byte(prerm), 0o755),
	))
	run("chmod", "-R", "go=rX", tree)
	file, compression := filepath.Join(r.dist, fmt.Sprintf("airlock_%s_%s.deb", version, runtime.GOARCH)), []string{"-Zzstd", "-z9"}
	if r.quick {
		compression = []string{"-Znone"}
	}
	run(slices.Concat([]string{"dpkg-deb", "--root-owner-group"}, compression, []string{"--build", tree, file})...)
	return file
}

// debianVersion starts with a digit, as dpkg demands. A commit's name sorts before every release.
func debianVersion(version string) string {
	if !regexp.MustCompile(`^v?\d+\.`).MatchString(version) {
		version = "0~" + version
	}
	return strings.TrimPrefix(version, "v")
}
