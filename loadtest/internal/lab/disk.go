//go:build linux

package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Disk is a small file system in memory, which can be filled without harm.
type Disk struct {
	Dir     string
	size    int64
	ballast *os.File
}

// NewDisk mounts a disk at dir. Only a program that has called [Enter] may.
func NewDisk(dir string, size int64) (*Disk, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	if err := unix.Mount("lab", dir, "tmpfs", 0, fmt.Sprintf("size=%d,mode=755", size)); err != nil {
		return nil, fmt.Errorf("mount a disk at %s: %w", dir, err)
	}
	ballast, err := os.Create(filepath.Join(dir, "ballast"))
	return &Disk{Dir: dir, size: size, ballast: ballast}, err
}

// Fill takes every block that is free now.
func (d *Disk) Fill() error {
	zeros := make([]byte, 1<<20)
	for written := 0; int64(written) <= d.size; written += len(zeros) {
		if _, err := d.ballast.Write(zeros); errors.Is(err, unix.ENOSPC) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return fmt.Errorf("%s took more than its size of %d bytes", d.Dir, d.size)
}

// Free gives back what Fill took.
func (d *Disk) Free() error {
	_, err := d.ballast.Seek(0, 0)
	return errors.Join(err, d.ballast.Truncate(0))
}

// Close unmounts the disk.
func (d *Disk) Close() error {
	return errors.Join(d.ballast.Close(), unix.Unmount(d.Dir, unix.MNT_DETACH))
}
