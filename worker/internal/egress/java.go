package egress

import (
	"crypto/sha1"
	"encoding/binary"
	"encoding/pem"
	"slices"
	"strconv"
	"unicode/utf16"
)

// JavaStore returns the certificates of Bundle as a trust store in the JKS format, which every JVM
// reads with no password given.
func (ca *CA) JavaStore() ([]byte, error) {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	bundle, err := ca.Bundle()
	if err != nil {
		return nil, err
	}
	be := binary.BigEndian
	text := func(b []byte, s string) []byte { return append(be.AppendUint16(b, uint16(len(s))), s...) }
	var entries []byte
	count := 0
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		entries = text(be.AppendUint32(entries, trustedCertificate), "root-"+strconv.Itoa(count))
		entries = text(be.AppendUint64(entries, 0), "X.509") // after the time of creation
		entries = append(be.AppendUint32(entries, uint32(len(block.Bytes))), block.Bytes...)
		count++
	}
	store := append(be.AppendUint32(be.AppendUint32(be.AppendUint32(nil, magic), version), uint32(count)), entries...)
	// Tools that do give a password give the JDK's own.
	var password []byte
	for _, unit := range utf16.Encode([]rune("changeit")) {
		password = be.AppendUint16(password, unit)
	}
	sum := sha1.Sum(slices.Concat(password, []byte("Mighty Aphrodite"), store))
	return append(store, sum[:]...), nil
}
