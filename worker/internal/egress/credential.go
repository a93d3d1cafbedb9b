package egress

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/policy"
)

// addCredential puts the secret in the request, in place of anything the job
// put there, and returns the scrubber for the response.
func addCredential(out *http.Request, c *policy.Credential, home string) (scrubber, error) {
	secret, err := c.Load(home)
	if err != nil {
		return nil, err
	}
	scheme, token := c.Scheme, secret
	if c.Username != "" {
		scheme, token = "Basic", base64.StdEncoding.EncodeToString([]byte(c.Username+":"+secret))
	}
	out.Header.Set(c.Header, strings.TrimSpace(scheme+" "+token))
	// An echo can be found only in a body that can be read, and is not cut to pieces.
	out.Header.Set("Accept-Encoding", "identity")
	out.Header.Del("Range")
	return newScrubber(token, secret), nil
}

// scrubber overwrites each spelling of a secret with as many asterisks, so that
// lengths stay right. The nil scrubber changes nothing.
type scrubber [][]byte

func newScrubber(secrets ...string) scrubber {
	var spellings []string
	for _, secret := range secrets {
		quoted, _ := json.Marshal(secret) // A string always encodes.
		inJSON := string(quoted[1 : len(quoted)-1])
		spellings = append(spellings, secret, url.QueryEscape(secret), url.PathEscape(secret), inJSON,
			strings.ReplaceAll(inJSON, "/", `\/`), base64.RawStdEncoding.EncodeToString([]byte(secret)))
	}
	slices.Sort(spellings)
	var s scrubber
	for _, spelling := range slices.Compact(spellings) {
		s = append(s, []byte(spelling))
	}
	return s
}

func (s scrubber) scrub(data []byte) {
	for _, secret := range s {
		if bytes.Contains(data, secret) {
			copy(data, bytes.ReplaceAll(data, secret, bytes.Repeat([]byte("*"), len(secret))))
		}
	}
}

func (s scrubber) scrubString(text string) string {
	data := []byte(text)
	s.scrub(data)
	return string(data)
}

// scrubError covers errors that quote a malformed response.
func (s scrubber) scrubError(err error) error {
	if clean := s.scrubString(err.Error()); clean != err.Error() {
		return errors.New(clean)
	}
	return err
}

// unfinished is the length of the longest end of data that could be the start of a secret.
func (s scrubber) unfinished(data []byte) (longest int) {
	for _, secret := range s {
		for n := min(len(secret)-1, len(data)); n > longest; n-- {
			if bytes.HasSuffix(data, secret[:n]) {
				longest = n
			}
		}
	}
	return longest
}

func (s scrubber) scrubResponse(response *http.Response) error {
	if s == nil {
		return nil
	}
	for name, values := range response.Header {
		for i := range values {
			values[i] = s.scrubString(values[i])
		}
		if slices.ContainsFunc(s, func(secret []byte) bool {
			return strings.Contains(strings.ToLower(name), strings.ToLower(string(secret)))
		}) {
			delete(response.Header, name)
		}
	}
	body := response.Body
	if server, ok := body.(io.ReadWriteCloser); ok && response.StatusCode == http.StatusSwitchingProtocols {
		response.Body = &scrubbedStream{server, s}
		return nil
	}
	var source io.Reader = body
	switch encoding := strings.ToLower(strings.Join(response.Header.Values("Content-Encoding"), ",")); {
	case encoding == "" || encoding == "identity" || body == http.NoBody:
	case encoding == "gzip":
		plain, err := gzip.NewReader(body)
		if err != nil {
			return fmt.Errorf("read the server's gzip: %w", err)
		}
		source, response.ContentLength = plain, -1
		response.Header.Del("Content-Encoding")
		response.Header.Del("Content-Length")
	default:
		return blockedf("the response has a Content-Encoding that cannot be checked for the credential")
	}
	response.Body = &scrubbedBody{Closer: body, source: source, secrets: s}
	return nil
}

// scrubbedBody holds back only what may be the start of a secret, so streams keep flowing.
type scrubbedBody struct {
	io.Closer
	source  io.Reader
	secrets scrubber
	// pending is scrubbed, and its first ready bytes may go.
	pending []byte
	ready   int
	err     error
}

func (b *scrubbedBody) Read(into []byte) (int, error) {
	for b.ready == 0 && len(into) > 0 {
		if b.err != nil {
			return 0, b.err
		}
		n, err := b.source.Read(into)
		b.pending = append(b.pending, into[:n]...)
		b.secrets.scrub(b.pending)
		if b.ready, b.err = len(b.pending), err; err != io.EOF {
			b.ready -= b.secrets.unfinished(b.pending)
		}
		if err != nil && err != io.EOF {
			b.err = b.secrets.scrubError(err)
		}
	}
	n := copy(into, b.pending[:b.ready])
	b.pending, b.ready = b.pending[:copy(b.pending, b.pending[n:])], b.ready-n
	return n, nil
}

// scrubbedStream scrubs each read by itself: in a dialogue, holding back the
// end of a message would leave both sides waiting.
type scrubbedStream struct {
	io.ReadWriteCloser
	secrets scrubber
}

func (s *scrubbedStream) Read(into []byte) (int, error) {
	n, err := s.ReadWriteCloser.Read(into)
	s.secrets.scrub(into[:n])
	return n, err
}
