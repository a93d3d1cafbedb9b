package runtimes

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/airlock/airlock/internal/shell"
)

// oldestKernel is the first that mounts an overlay in a user namespace.
var oldestKernel = []int{5, 11}

// host is what CheckHost finds out about a machine.
type host struct {
	kernel string
	// namespace is the error of making a user namespace, and capability that of mounting in it.
	namespace, capability error
	// appArmor says that AppArmor keeps user namespaces from programs that have no profile.
	appArmor bool
	noAVX2   bool
	program  string
}

// check returns every fault at once, so that none is found only after another was mended.
func (h host) check(names []Name) error {
	var faults []error
	if slices.Contains(names, Guest) {
		version := []int{0, 0}
		if _, err := fmt.Sscanf(h.kernel, "%d.%d", &version[0], &version[1]); err == nil && slices.Compare(version, oldestKernel) < 0 {
			faults = append(faults, fmt.Errorf("the sandboxes need Linux %d.%d or later, and this is %s; install a newer kernel",
				oldestKernel[0], oldestKernel[1], h.kernel))
		}
		if fault := h.namespaceFault(); fault != "" {
			faults = append(faults, errors.New("this system cannot run the sandboxes, since "+fault))
		}
	}
	if h.noAVX2 && slices.Contains(names, ClickHouse) {
		faults = append(faults, errors.New("the built-in ClickHouse needs a processor with AVX2; "+
			"give a virtual machine its host's processor type, or name a server with clickhouse.url"))
	}
	return errors.Join(faults...)
}

func (h host) namespaceFault() string {
	const none = "it allows no user namespace; "
	switch denied := errors.Is(h.capability, syscall.EPERM) || errors.Is(h.capability, syscall.EACCES); {
	case errors.Is(h.namespace, syscall.ENOSPC):
		return none + "raise the sysctl user.max_user_namespaces"
	case errors.Is(h.namespace, syscall.EINVAL):
		return none + "use a kernel with CONFIG_USER_NS"
	case !denied:
		return ""
	case h.appArmor:
		return "AppArmor keeps user namespaces from programs that have no profile; this installs one for Airlock alone:\n  " +
			shell.Quote(h.program) + " deploy apparmor | sudo sh -c 'cat > /etc/apparmor.d/airlock && apparmor_parser -r /etc/apparmor.d/airlock'"
	case h.namespace != nil:
		return none + "set the sysctl kernel.unprivileged_userns_clone to 1 or, in a container, lift its seccomp profile"
	default:
		return "it allows no mount in a user namespace; lift the AppArmor, SELinux or seccomp profile that confines this process"
	}
}
