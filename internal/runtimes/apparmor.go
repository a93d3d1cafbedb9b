package runtimes

import (
	"fmt"
	"strings"
	"unicode"
)

// The profile is not simply "unconfined": bubblewrap would then change to the
// system's profile for it, which denies the guest its capabilities.
const appArmorProfile = `# Lets Airlock, and the programs that it starts, use user namespaces. It takes nothing away.
abi <abi/4.0>,

profile airlock "%s" flags=(attach_disconnected,mediate_deleted) {
  userns,
  io_uring,
  mqueue,
  capability,
  network,
  unix,
  dbus,
  signal,
  ptrace,
  mount,
  umount,
  pivot_root,
  /{,**} mrwlkix,
}
`

// AppArmorProfile returns the profile that opens user namespaces to the program at this path.
func AppArmorProfile(program string) (string, error) {
	if strings.ContainsAny(program, `*?[]{}^"\`) || strings.ContainsFunc(program, unicode.IsControl) {
		return "", fmt.Errorf("AppArmor would read %q as a pattern; move the program to a plainer path", program)
	}
	return fmt.Sprintf(appArmorProfile, program), nil
}
