package runtimes

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
)

func TestEachFaultOfAHostNamesItsRemedy(t *testing.T) {
	for _, c := range []struct {
		host  host
		names []Name
		want  []string
	}{
		{host{kernel: "6.1.0-39-amd64", appArmor: true}, All(), nil},
		{host{kernel: "5.11.0"}, All(), nil},
		{host{kernel: "5.9.1", noAVX2: true}, All(), []string{"Linux 5.11", "5.9.1", "AVX2"}},
		{host{kernel: "4.19.0", noAVX2: true, namespace: syscall.ENOSPC}, []Name{ONNX}, nil},
		{host{kernel: "6.8.0", noAVX2: true}, []Name{Guest}, nil},
		{host{namespace: syscall.ENOSPC, capability: syscall.ENOSPC}, All(), []string{"max_user_namespaces"}},
		{host{namespace: syscall.EPERM, capability: syscall.EPERM}, All(), []string{"unprivileged_userns_clone"}},
		{host{capability: syscall.EPERM, appArmor: true, program: "/my tools/airlock"}, All(), []string{"'/my tools/airlock' deploy apparmor | sudo"}},
		{host{capability: syscall.EACCES}, All(), []string{"no mount"}},
	} {
		err := c.host.check(c.names)
		if (err == nil) != (c.want == nil) {
			t.Errorf("%+v: %v", c.host, err)
		}
		for _, want := range c.want {
			if !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("%+v: %v lacks %q", c.host, err, want)
			}
		}
	}
}

func TestAppArmorProfileNamesOneProgram(t *testing.T) {
	if profile, err := AppArmorProfile("/my tools/airlock"); err != nil || !strings.Contains(profile, `profile airlock "/my tools/airlock" `) {
		t.Errorf("%v\n%s", err, profile)
	}
	for _, pattern := range []string{"/opt/*/airlock", `/a" {`, "/@{HOME}/airlock", "/a\nb"} {
		if _, err := AppArmorProfile(pattern); err == nil {
			t.Errorf("%q was taken as a path", pattern)
		}
	}
}
