package difference

import (
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/airlock/airlock/internal/policy"
)

// closedPorts speaks of the ports that the job dialled and did not serve itself.
func (w *Watch) closedPorts(end End) string {
	var entries list[string]
	for _, at := range w.dialled {
		port := strconv.Itoa(int(at.Port()))
		wanted := end.Failed || strings.Contains(w.Script, port) || strings.Contains(end.Output, port)
		if !wanted || w.bound.has(at.Port()) || len(entries) == maxShown {
			continue
		}
		if entry, ok := end.Closed(at); ok {
			entries.add(entry)
		}
	}
	if len(entries) == 0 {
		return ""
	}
	return fmt.Sprintf("the sandbox has a network of its own, which hides the host's %s; the user can allow it with '%s', adding --tcp unless it speaks HTTP",
		strings.Join(entries, ", "), policy.AllowCommand(w.Agent, entries...))
}

// Listening returns the loopback address at which this host takes connections on each of its open TCP
// ports. It connects to nothing.
func Listening() map[uint16]netip.Addr {
	const listening = "0A"
	loopback4 := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	// The kernel writes each 32 bits of an address in the machine's order, which is little-endian.
	reached := map[string]netip.Addr{
		"00000000": loopback4, "0100007F": loopback4, "00000000000000000000000000000000": loopback4,
		"0000000000000000FFFF00000100007F": loopback4, "00000000000000000000000001000000": netip.IPv6Loopback(),
	}
	open := map[uint16]netip.Addr{}
	for _, file := range []string{"/proc/net/tcp6", "/proc/net/tcp"} {
		table, _ := os.ReadFile(file) // a host without IPv6 has only one
		for line := range strings.Lines(string(table)) {
			fields := strings.Fields(line)
			if len(fields) < 4 || fields[3] != listening {
				continue
			}
			address, hex, _ := strings.Cut(fields[1], ":")
			if port, err := strconv.ParseUint(hex, 16, 16); err == nil && reached[address].IsValid() {
				open[uint16(port)] = reached[address]
			}
		}
	}
	return open
}
