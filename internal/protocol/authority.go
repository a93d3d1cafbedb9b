package protocol

import (
	"crypto/sha256"
	"fmt"
)

// QueryCA is the parameter by which an address names the one authority to trust. The server sends that authority's
// certificate, so the address is all that another machine needs.
const QueryCA = "ca"

// Fingerprint is the value of QueryCA for a certificate in DER.
func Fingerprint(der []byte) string { return fmt.Sprintf("%x", sha256.Sum256(der)) }
