package protocol

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"
)

// HeaderSender is the header by which the home's owner says who sends a request in an agent's name. NATS does not tell
// which token a message's connection used, so the header proves that itself. Otherwise an agent could blame a person.
const HeaderSender = "Airlock-Sender"

// SignSender returns the value of HeaderSender.
func SignSender(sender, agent, token string) string {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte(agent + " " + sender))
	return fmt.Sprintf("%s %x", url.QueryEscape(sender), mac.Sum(nil))
}

// Sender returns whom a value of HeaderSender names, or "" unless it was signed for that agent with that token.
func Sender(value, agent, token string) string {
	escaped, _, _ := strings.Cut(value, " ")
	sender, err := url.QueryUnescape(escaped)
	if err != nil || token == "" || !hmac.Equal([]byte(value), []byte(SignSender(sender, agent, token))) {
		return ""
	}
	return strings.ToValidUTF8(sender, "\uFFFD")
}

// QueryCA is the parameter by which an address names the one authority to trust. The server sends that authority's
// certificate, so the address is all that another machine needs.
const QueryCA = "ca"

// Fingerprint is the value of QueryCA for a certificate in DER.
func Fingerprint(der []byte) string { return fmt.Sprintf("%x", sha256.Sum256(der)) }
