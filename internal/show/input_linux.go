package show

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

func dropInput(in io.Reader) {
	if file, ok := in.(*os.File); ok {
		_ = unix.IoctlSetInt(int(file.Fd()), unix.TCFLSH, unix.TCIFLUSH) // it fails only if this is no terminal
	}
}
