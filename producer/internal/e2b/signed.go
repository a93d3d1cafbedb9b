package e2b

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/airlock/airlock/internal/routine"
)

// A file's signed URL does not name its sandbox, so each sandbox's token is tried. Anybody can send such a URL, and
// from the same address as its holder. So nothing is counted before it has been checked, and wrong ones share one listing.

// relistAfter is the least time between two listings of the sandboxes.
const relistAfter = 50 * time.Millisecond

// tokenList has the access tokens of the sandboxes that there were at a time, by id.
type tokenList struct {
	tokens map[string]string
	at     time.Time
}

type tokenCache struct {
	latest  atomic.Pointer[tokenList]
	listing sync.Mutex
}

// tokensSince returns a list that was made after the given time.
func (f *front) tokensSince(ctx context.Context, since time.Time) (map[string]string, error) {
	if list := f.signers.latest.Load(); list != nil && list.at.After(since) {
		return list.tokens, nil
	}
	f.signers.listing.Lock()
	defer f.signers.listing.Unlock()
	old := cmp.Or(f.signers.latest.Load(), &tokenList{})
	if old.at.After(since) {
		return old.tokens, nil
	}
	routine.Sleep(ctx, time.Until(old.at.Add(relistAfter)))
	list := &tokenList{map[string]string{}, time.Now()}
	ids, err := f.Registry.FrontSessionIDs(ctx, "")
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		list.tokens[id] = f.accessToken(id)
	}
	f.signers.latest.Store(list)
	return list.tokens, nil
}

func isSigned(r *http.Request) bool { return r.URL.Path == "/files" && r.URL.Query().Has("signature") }

// signer returns the sandbox with whose token a file's URL was signed.
func (f *front) signer(r *http.Request) (string, error) {
	query, operation := r.URL.Query(), "read"
	if r.Method == http.MethodPost {
		operation = "write"
	}
	if until := query.Get("signature_expiration"); until != "" {
		if seconds, err := strconv.ParseInt(until, 10, 64); err != nil || seconds < time.Now().Unix() {
			return "", f.loginFailed(r, "signature is already expired") // clients compare these words
		}
	}
	for _, since := range []time.Time{{}, time.Now()} {
		tokens, err := f.tokensSince(f.group.Context, since)
		if err != nil {
			return "", err
		}
		for id, token := range tokens {
			if same(query.Get("signature"), signature(query, operation, token)) {
				return id, nil
			}
		}
	}
	return "", f.loginFailed(r, "the signature is wrong, or its sandbox has ended")
}

func signature(query url.Values, operation, token string) string {
	signed := query.Get("path") + ":" + operation + ":" + query.Get("username") + ":" + token
	if until := query.Get("signature_expiration"); until != "" {
		signed += ":" + until
	}
	sum := sha256.Sum256([]byte(signed))
	return "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}
