package syscalls

import "golang.org/x/sys/unix"

// Program compiles a filter for this machine's architecture. Install it after no_new_privs, in the job's
// first process, just before its execve. No filter refuses or watches sendmsg.
func Program(f Filter) ([]unix.SockFilter, error) {
	program, err := f.compile(native())
	if err != nil {
		return nil, err
	}
	out := make([]unix.SockFilter, len(program))
	for i, ins := range program {
		out[i] = unix.SockFilter{Code: ins.code, Jt: ins.jt, Jf: ins.jf, K: ins.k}
	}
	return out, nil
}
