package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
)

var (
	linkedLibrary = regexp.MustCompile(`=> (/\S+)`)
	// glibc stays the host's, since it must match the host's loader.
	glibc = regexp.MustCompile(`^lib(c|m|dl|rt|pthread)\.so`)
)

// bundle copies one of Debian's programs to runtimes/name in root, with the libraries that it loads and their licences.
func bundle(program, root, name string) error {
	listed, err := run(nil, "ldd", program)
	if err != nil {
		return err
	}
	target := filepath.Join(root, "runtimes", name)
	files := map[string]string{program: target}
	for _, match := range linkedLibrary.FindAllStringSubmatch(string(listed), -1) {
		if base := filepath.Base(match[1]); !glibc.MatchString(base) {
			files[match[1]] = filepath.Join(filepath.Dir(target), "lib", base)
		}
	}
	for from, to := range files {
		if _, err := run(nil, "install", "-D", from, to); err != nil {
			return err
		}
		if err := copyDebianLicence(from, filepath.Join(root, "licenses", "debian")); err != nil {
			return err
		}
	}
	// Unlike a RUNPATH, an RPATH also holds for what the libraries load.
	_, err = run(nil, "patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/lib", target)
	return err
}

// copyDebianLicence names the directory after the source package and its version, so that the source can be found.
func copyDebianLicence(file, to string) error {
	file, err := filepath.EvalSymlinks(file)
	if err != nil {
		return err
	}
	owner, err := run(nil, "dpkg-query", "--search", "*"+strings.TrimPrefix(file, "/usr"))
	if err != nil {
		return err
	}
	pkg, _, _ := strings.Cut(string(owner), ": ")
	source, err := run(nil, "dpkg-query", "--show", "--showformat=${source:Package}_${source:Version}", pkg)
	if err != nil {
		return err
	}
	pkg, _, _ = strings.Cut(pkg, ":")
	return copyFile("/usr/share/doc/"+pkg+"/copyright", filepath.Join(to, string(source)))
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
func (r release) debianPackage(root string) (string, error) {
	libc, err := run(nil, "getconf", "GNU_LIBC_VERSION")
	if err != nil {
		return "", err
	}
	version := debianVersion(r.version)
	tree := filepath.Join(filepath.Dir(root), "deb")
	if _, err := run(nil, "install", "-d", tree, tree+"/DEBIAN", tree+"/opt", tree+"/usr/bin"); err != nil {
		return "", err
	}
	if err := errors.Join(
		os.Rename(root, tree+"/opt/airlock"),
		os.Symlink("/opt/airlock/airlock", tree+"/usr/bin/airlock"),
		os.CopyFS(tree+"/usr/lib/systemd/system", os.DirFS("deploy/systemd")),
		os.WriteFile(tree+"/DEBIAN/control", fmt.Appendf(nil, control, version, runtime.GOARCH, strings.Fields(string(libc))[1]), 0o644),
		os.WriteFile(tree+"/DEBIAN/postinst", []byte(postinst), 0o755),
		os.WriteFile(tree+"/DEBIAN/prerm", []byte(prerm), 0o755),
	); err != nil {
		return "", err
	}
	if _, err := run(nil, "chmod", "-R", "go=rX", tree); err != nil {
		return "", err
	}
	file, compression := filepath.Join(r.dist, fmt.Sprintf("airlock_%s_%s.deb", version, runtime.GOARCH)), []string{"-Zzstd", "-z9"}
	if r.quick {
		compression = []string{"-Znone"}
	}
	_, err = run(nil, append(append([]string{"dpkg-deb", "--root-owner-group"}, compression...), "--build", tree, file)...)
	return file, err
}

// debianVersion starts with a digit, as dpkg demands. A commit's name sorts before every release.
func debianVersion(version string) string {
	if !regexp.MustCompile(`^v?\d+\.`).MatchString(version) {
		version = "0~" + version
	}
	return strings.TrimPrefix(version, "v")
}
