package runtimes

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// patch replaces the one occurrence of a text in a file of gVisor's pkg/sentry.
type patch struct{ file, old, with string }

// statPatches mend what programs notice of gVisor's file systems. After editing any patch or package moment,
// change gvisorDir, and deploy/licenses/gvisor.txt if need be.
var statPatches = []patch{
	// A file keeps its device and inode numbers when it is first written or linked, as it does on Linux.
	// Otherwise git refuses a local clone, and tail and cp report that the file was replaced.
	{"fsimpl/overlay/overlay.go", "\tlowerDevMinors map[layerDevNumber]uint32\n", `	lowerDevMinors map[layerDevNumber]uint32

	// origins maps each copied-up file's layerDevNoAndIno to the one that it had before.
	origins sync.Map
`},
	{"fsimpl/overlay/copy_up.go", `		d.devMajor.Store(upperStat.DevMajor)
		d.devMinor.Store(upperStat.DevMinor)
		d.ino.Store(upperStat.Ino)
`, `		d.fs.origins.Store(layerDevNoAndIno{layerDevNumber{upperStat.DevMajor, upperStat.DevMinor}, upperStat.Ino},
			layerDevNoAndIno{layerDevNumber{d.devMajor.Load(), d.devMinor.Load()}, d.ino.Load()})
`},
	{"fsimpl/overlay/filesystem.go", "\t\tchild.devMinor = atomicbitops.FromUint32(childDevMinor)\n\t}\n", `		child.devMinor = atomicbitops.FromUint32(childDevMinor)
	} else if found, ok := fs.origins.Load(layerDevNoAndIno{layerDevNumber{child.devMajor.RacyLoad(), child.devMinor.RacyLoad()}, child.ino.RacyLoad()}); ok {
		origin := found.(layerDevNoAndIno)
		child.devMajor.RacyStore(origin.major)
		child.devMinor.RacyStore(origin.minor)
		child.ino.RacyStore(origin.ino)
	}
`},
	// Files and directories take whole pages, as on ext4, so that du counts what the host has or will have.
	{"fsimpl/gofer/gofer.go", "\tstat.Blocks = (stat.Size + 511) / 512\n", "\tstat.Blocks = " + pages("stat.Size") + "\n"},
	{"fsimpl/tmpfs/tmpfs.go", "\treturn (size + 511) / 512\n", "\treturn " + pages("size") + "\n"},
	{"fsimpl/tmpfs/tmpfs.go", "uint64(impl.numChildren.Load()))\n\t\t// stat.Blocks is 0.\n", "uint64(impl.numChildren.Load()))\n\t\tstat.Blocks = allocatedBlocksForSize(stat.Size)\n"},
}

// pages is code for the blocks of 512 bytes in the pages that hold a size.
func pages(size string) string {
	return "(" + size + " + hostarch.PageSize - 1) / hostarch.PageSize * (hostarch.PageSize / 512)"
}

// patchGVisor makes a patched copy of the module's source.
func patchGVisor(source, to string) error {
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	if err := os.CopyFS(to, os.DirFS(source)); err != nil {
		return fmt.Errorf("copy gVisor's source: %w", err)
	}
	if err := os.CopyFS(filepath.Join(to, "pkg/sentry"), momentSource); err != nil {
		return fmt.Errorf("add to gVisor's source: %w", err)
	}
	for _, p := range slices.Concat(statPatches, speedPatches, bulkRead, sendContent) {
		file := filepath.Join(to, "pkg/sentry", p.file)
		code, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		if strings.Count(string(code), p.old) != 1 {
			return fmt.Errorf("the patch to %s does not fit gVisor %s", p.file, gvisorVersion)
		}
		if err := os.WriteFile(file, []byte(strings.Replace(string(code), p.old, p.with, 1)), 0o644); err != nil {
			return err
		}
	}
	return nil
}
