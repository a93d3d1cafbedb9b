package gitread

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"slices"
)

// SameIndex reports whether two index files can be read, and have the same entries.
func SameIndex(a, b []byte) bool {
	x, errX := parseIndex(a, indexIDSize(a))
	y, errY := parseIndex(b, indexIDSize(b))
	return errX == nil && errY == nil && slices.Equal(x, y)
}

// indexIDSize tells a repository's hash by the checksum that ends its index.
func indexIDSize(data []byte) int {
	if end := len(data) - sha256.Size; end > 0 {
		if sum := sha256.Sum256(data[:end]); bytes.Equal(sum[:], data[end:]) {
			return sha256.Size
		}
	}
	return sha1.Size
}
