package gitread

import (
	"crypto/sha1"
	"crypto/sha256"
	"slices"
)

// SameIndex reports whether two index files can be read, and have the same entries.
func SameIndex(a, b []byte) bool {
	same := false
	// The file does not say which hash its repository uses, so they must agree under each that fits.
	for _, idSize := range []int{sha1.Size, sha256.Size} {
		x, errX := parseIndex(a, idSize)
		y, errY := parseIndex(b, idSize)
		if errX != nil || errY != nil {
			continue
		}
		if same = slices.Equal(x, y); !same {
			return false
		}
	}
	return same
}
