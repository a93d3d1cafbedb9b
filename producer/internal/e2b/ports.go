package e2b

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/registry"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// proxy passes a request to a port of the sandbox, without the credentials that open more than its ports.
func (f *front) proxy(w http.ResponseWriter, r *http.Request, port int) error {
	c := callOf(r.Context())
	id, limit := c.box.ID, c.rules.Limits.Disk
	if r.ContentLength > limit {
		return &http.MaxBytesError{Limit: limit}
	}
	r.Body = http.MaxBytesReader(w, r.Body, limit)
	(&httputil.ReverseProxy{
		Transport: f.ports, FlushInterval: -1, ErrorLog: slog.NewLogLogger(f.Log.Handler(), slog.LevelDebug),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = "http", fmt.Sprintf("%s:%d", id, port)
			p.SetXForwarded()
			p.Out.Header.Del(headerTraffic)
			// The sandbox's own server may use these two names as well.
			if same(r.Header.Get(headerToken), f.accessToken(id)) {
				p.Out.Header.Del(headerToken)
			}
			if strings.HasPrefix(r.Header.Get(headerKey), registry.APIKeyPrefix) {
				p.Out.Header.Del(headerKey)
			}
		},
		ModifyResponse: func(answer *http.Response) error { return boundAnswer(answer, limit) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			switch refusal, _ := explain(r.Context(), err); refusal.Code {
			case pb.CodeNotFound:
				err = protocol.Refusal(codeNoPort, "The sandbox is running but port is not open") // clients compare these words
			case pb.CodeUnavailable:
				err = protocol.Refusal(codeNoPort, "the sandbox is running, but port %d does not answer: %.300v", port, err)
			}
			writeError(w, r, err)
		},
	}).ServeHTTP(w, r)
	return nil
}

// boundAnswer refuses a body that is known to be over the limit, and breaks off one that turns out to be. After an
// upgrade, as to a WebSocket, the limit holds for each direction.
func boundAnswer(answer *http.Response, limit int64) error {
	if answer.ContentLength > limit && answer.Body != http.NoBody {
		return protocol.Refusal(codeNoPort, "the port's answer has %d bytes, and the limit is %d (limits.disk)", answer.ContentLength, limit)
	}
	upgraded, writable := answer.Body.(io.Writer)
	answer.Body = http.MaxBytesReader(nil, answer.Body, limit)
	if !writable {
		return nil
	}
	sent := int64(0)
	answer.Body = struct {
		io.ReadCloser
		io.Writer
	}{answer.Body, writerFunc(func(p []byte) error {
		if sent += int64(len(p)); sent > limit {
			return &http.MaxBytesError{Limit: limit}
		}
		_, err := upgraded.Write(p)
		return err
	})}
	return nil
}

// dialPort opens a connection that can outlast its first request. Its address has the sandbox's id, so no other's requests use it.
func (f *front) dialPort(ctx context.Context, _, address string) (net.Conn, error) {
	id, number, _ := net.SplitHostPort(address)
	port, _ := strconv.Atoi(number)
	life, end := context.WithCancel(f.group.Context)
	conn, err := callOf(ctx).Dial(life, "", id, port)
	if err != nil {
		end()
		return nil, err
	}
	near, far := net.Pipe()
	go func() {
		_, _ = io.Copy(far, conn)
		_ = far.Close()
	}()
	go func() {
		_, _ = io.Copy(conn, far)
		_ = conn.CloseWrite()
		time.AfterFunc(time.Second, end) // the worker frees the connection once it has told of the other end
	}()
	return near, nil
}
