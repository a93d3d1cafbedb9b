package runtimes

// sendContent adds a message to the trace, which worker/internal/gvtrace reads: what a job has written to a file with a
// secret file's name. The trace lags behind the job, so the worker could not read a file that is removed at once.
// The message precedes whatever the job does after it has closed or removed the file, or has given it that name.
var sendContent = []patch{
	{"seccheck/seccheck.go", "// A Point represents a checkpoint,", `// ContentNames is an expression for the files' names, in lower case. Each that it matches holds one of ContentHints.
var ContentNames, ContentHints string

// A Point represents a checkpoint,`},
	{"seccheck/sinks/remote/remote.go", "\tif retriesOpaque, ok := config[\"retries\"]; ok {\n", `	seccheck.ContentNames, _ = config["content_names"].(string)
	seccheck.ContentHints, _ = config["content_hints"].(string)
	if retriesOpaque, ok := config["retries"]; ok {
`},
	{"vfs/file_description.go", "\tFileDescriptionRefs\n\n", "\tFileDescriptionRefs\n\n\tAtRelease func(context.Context)\n\n"},
	{"vfs/file_description.go", "\t\t// Generate inotify events.\n", "\t\tif fd.AtRelease != nil {\n\t\t\tfd.AtRelease(ctx)\n\t\t}\n"},
	{"syscalls/linux/sys_file.go", "\tfd, err := t.NewFDFrom(0, file, kernel.FDFlags{\n\t\tCloseOnExec: flags&linux.O_CLOEXEC != 0,\n\t})\n\treturn uintptr(fd), nil, err\n", `	if file.IsWritable() {
		sendAtRelease(t, tpop.pop, file)
	}
	fd, err := t.NewFDFrom(0, file, kernel.FDFlags{CloseOnExec: flags&linux.O_CLOEXEC != 0})
	return uintptr(fd), nil, err
`},
	{"syscalls/linux/sys_file.go", "\treturn t.Kernel().VFS().RenameAt(", "\tdefer sendIfNamed(t, newtpop.pop)\n\treturn t.Kernel().VFS().RenameAt("},
	{"syscalls/linux/sys_file.go", "\treturn t.Kernel().VFS().UnlinkAt(", "\tsendIfNamed(t, tpop.pop)\n\treturn t.Kernel().VFS().UnlinkAt("},
	{"syscalls/linux/sys_file.go", "\treturn t.Kernel().VFS().LinkAt(", "\tdefer sendIfNamed(t, newtpop.pop)\n\treturn t.Kernel().VFS().LinkAt("},
	{"syscalls/linux/points.go", imports, imports + importsVFS + `	"regexp"
	"slices"
	"strings"
	"sync"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fspath"
`},
	{"syscalls/linux/points.go", "func getFilePath(", `var (
	contentNames = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(seccheck.ContentNames) })
	contentHints = sync.OnceValue(func() []string { return strings.Fields(seccheck.ContentHints) })
)

type sender func(ctx context.Context, pop vfs.PathOperation, from int64)

// senderFor returns nil unless the name at pop is wanted. For a public key, it sends the private one at once, under that name.
func senderFor(t *kernel.Task, pop vfs.PathOperation) sender {
	given := pop.Path.String()
	name := strings.ToLower(given[strings.LastIndexByte(given, '/')+1:])
	private, public := strings.CutSuffix(given, ".pub")
	hinted := slices.ContainsFunc(contentHints(), func(hint string) bool { return strings.Contains(name, hint) })
	if !public && !(hinted && contentNames().MatchString(name)) || t.Kernel().RootPIDNamespace().IDOfThreadGroup(t.ThreadGroup()) == 1 {
		return nil
	}
	files, creds := t.Kernel().VFS(), t.Credentials()
	dir, _ := files.PathnameWithDeleted(t, pop.Root, pop.Start)
	send := func(ctx context.Context, pop vfs.PathOperation, from int64) {
		const window, overlap, most = 64 << 10, 8 << 10, 1 << 20
		stat, err := files.StatAt(ctx, creds, &pop, &vfs.StatOptions{Mask: linux.STATX_TYPE | linux.STATX_SIZE})
		if err != nil || stat.Mode&linux.S_IFMT != linux.S_IFREG || stat.Size > most {
			return
		}
		file, err := files.OpenAt(ctx, creds, &pop, &vfs.OpenOptions{Flags: linux.O_RDONLY | linux.O_NONBLOCK})
		if err != nil {
			return
		}
		defer file.DecRef(ctx)
		data := make([]byte, stat.Size)
		n, _ := file.PRead(ctx, usermem.BytesIOSequence(data), 0, vfs.ReadOptions{})
		// Each piece is of whole lines, as far as those fit in the overlap.
		lineStart := func(at int64) int64 {
			before := max(at-overlap, 0)
			return before + int64(strings.LastIndexByte(string(data[before:at]), '\n')+1)
		}
		for back := int64(0); from < n; from, back = from+window, overlap {
			start, end := lineStart(from-back), n
			if from+window < n {
				end = lineStart(from + window)
			}
			point := &pb.Connect{Address: append([]byte(dir+"\x00"+given+"\x00"), data[start:end]...)}
			seccheck.Global.SentToSinks(func(sink seccheck.Sink) error { return sink.Syscall(ctx, seccheck.FieldSet{}, nil, 1000, point) })
		}
	}
	if public {
		pop.Path = fspath.Parse(private)
		send(t, pop, 0)
		return nil
	}
	return send
}

func sendIfNamed(t *kernel.Task, pop vfs.PathOperation) {
	if send := senderFor(t, pop); send != nil {
		send(t, pop, 0)
	}
}

func sendAtRelease(t *kernel.Task, pop vfs.PathOperation, file *vfs.FileDescription) {
	send := senderFor(t, pop)
	if send == nil {
		return
	}
	var from int64
	if stat, err := file.Stat(t, vfs.StatOptions{Mask: linux.STATX_SIZE}); err == nil && file.StatusFlags()&linux.O_APPEND != 0 {
		from = int64(stat.Size)
	}
	file.AtRelease = func(ctx context.Context) {
		send(ctx, vfs.PathOperation{Root: file.VirtualDentry(), Start: file.VirtualDentry()}, from)
	}
}

func getFilePath(`},
}
