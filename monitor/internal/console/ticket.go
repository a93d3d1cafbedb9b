package console

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/config"
)

const ticketVersion = "1"

// What a ticket is for. It is part of the signature, so none serves as another.
const (
	forSession = "session"
	forLink    = "link"
)

// tickets signs statements of the form VERSION.NAME.EXPIRY.NONCE.
type tickets struct{ key []byte }

// newTickets derives its key from the secret that signs NATS logins: every
// monitor has it, and whoever has it can log anyone in already.
func newTickets(cfg *config.Config) tickets {
	return tickets{[]byte(tickets{[]byte(cfg.NATS.IssuerSeed)}.sign("airlock console", cfg.NATS.CorePassword))}
}

func (t tickets) sign(purpose, text string) string {
	mac := hmac.New(sha256.New, t.key)
	mac.Write([]byte(purpose + "\x00" + text))
	return hex.EncodeToString(mac.Sum(nil))
}

func (t tickets) issue(purpose, name string, expiry time.Time) string {
	statement := fmt.Sprintf("%s.%s.%d.%s", ticketVersion, name, expiry.Unix(), rand.Text())
	return statement + "." + t.sign(purpose, statement)
}

// open returns the name on a ticket that is genuine and has not expired.
func (t tickets) open(purpose, ticket string, now time.Time) (name string, ok bool) {
	parts := strings.SplitN(ticket, ".", 5)
	if len(parts) != 5 || parts[0] != ticketVersion || !same(parts[4], t.sign(purpose, strings.Join(parts[:4], "."))) {
		return "", false
	}
	expiry, err := strconv.ParseInt(parts[2], 10, 64)
	return parts[1], err == nil && now.Unix() < expiry
}

// proof is the half of a login that the page keeps and sends in a header. It
// stops forged requests, and also makes the cookie useless to the host's other
// web servers, to which a browser sends it whatever their port.
func (t tickets) proof(session string) string { return t.sign("proof", session) }

// cookieName differs between installations, so that two on one host keep their logins.
func (t tickets) cookieName() string { return "airlock_" + t.sign("cookie", "")[:8] }

func same(a, b string) bool { return hmac.Equal([]byte(a), []byte(b)) }
