package gvtrace

import (
	"net/netip"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/airlock/airlock/worker/internal/syscalls"
)

// logged joins a raw point, which has a call's numbers, to the strace line that was written just before it.
func (d *decoder) logged(p *point, own bool) {
	call, ok := d.calls[p.ints[rawNumber]]
	if !ok {
		return
	}
	values := p.ints[rawFirstArg : rawFirstArg+6]
	var args []string
	match := func(line string) bool {
		args = splitCall(line, call.Name, values)
		return args != nil
	}
	found := d.log.take(p.thread, match)
	if !found {
		d.readLog()
		found = d.log.take(p.thread, match)
	}
	if own || values[call.Path] == 0 { // such as send, which is sendto without an address
		return
	}
	if !found {
		d.dropped++
		return
	}
	cwd := p.context.text(contextCwd)
	name := func(i int) string {
		dir := cwd
		switch {
		case !call.At || int32(values[i-1]) == atCwd:
		case layouts[call.Name][i-1] == 'd':
			dir = args[i-1]
		case values[i-1] == values[0]:
			dir = args[0]
		default:
			dir = d.opened[descriptor{p.process, uint32(values[i-1])}]
		}
		return d.locate(p, dir, args[i])
	}
	e := p.event(call.Kind, p.ints[rawNumber])
	if call.Kind == syscalls.Connect {
		if e.Target = loggedAddress(args[call.Path], cwd); e.Target != "" {
			d.report(e)
		}
		return
	}
	if e.Target = name(call.Path); call.To != 0 {
		e.To = name(call.To)
	}
	if call.Kind == syscalls.Open {
		if writeFlag.MatchString(args[2]) {
			e.Kind = syscalls.Write
		}
		d.remember(p, e)
	}
	if !path.IsAbs(e.Target) {
		d.dropped++
		return
	}
	d.report(e)
}

var (
	writeFlag   = regexp.MustCompile(`O_(WRONLY|RDWR|CREAT|TRUNC)`)
	ipAddress   = regexp.MustCompile(`^\{Family: AF_INET6?, Addr: (\S*), Port: (\d+)\}$`)
	unixAddress = regexp.MustCompile(`^\{Family: AF_UNIX, Addr: (".+")\}$`)
)

func loggedAddress(text, cwd string) string {
	if m := ipAddress.FindStringSubmatch(text); m != nil {
		ip, err := netip.ParseAddr(m[1])
		if err != nil { // gVisor prints the wildcard address as nothing
			ip = netip.IPv4Unspecified()
		}
		port, _ := strconv.ParseUint(m[2], 10, 16)
		return netip.AddrPortFrom(ip.Unmap(), uint16(port)).String()
	}
	if m := unixAddress.FindStringSubmatch(text); m != nil {
		name, _ := strconv.Unquote(m[1])
		return syscalls.Address([]byte("\x01\x00"+name), func() string { return cwd })
	}
	return ""
}

// splitCall takes the arguments out of "PROGRAM X call(arg, arg) = result", or is nil if the line is not
// about this call. Names are not quoted there, so it splits at the values that the raw point gave.
func splitCall(line, call string, values []uint64) []string {
	layout := layouts[call]
	lead := func(i int) string {
		switch v := values[i]; {
		case layout[i] == 'x', layout[i] == 'p' && v == 0:
			return ""
		case layout[i] == 'p':
			return "0x" + strconv.FormatUint(v, 16) + " "
		case int32(v) == atCwd:
			return "AT_FDCWD "
		default:
			return "0x" + strconv.FormatUint(uint64(int32(v)), 16) + " "
		}
	}
	_, rest, ok := strings.Cut(line, " X "+call+"("+lead(0))
	end := strings.LastIndex(rest, ") = ")
	if !ok || end < 0 {
		return nil
	}
	rest = rest[:end]
	args := make([]string, len(layout))
	for i := len(layout) - 1; i > 0; i-- {
		separator := ", " + lead(i)
		at := strings.LastIndex(rest, separator)
		if at < 0 {
			return nil
		}
		rest, args[i] = rest[:at], rest[at+len(separator):]
	}
	args[0] = rest
	return args
}
