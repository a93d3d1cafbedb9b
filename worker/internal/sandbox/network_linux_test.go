package sandbox

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
)

func TestNetworkIsLoopbackAndProxy(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		w.must(err)
		defer func() { _ = l.Close() }()
		w.fails(fmt.Sprintf("echo >/dev/tcp/127.0.0.1/%d", l.Addr().(*net.TCPAddr).Port))
		w.prints("tail -n +3 /proc/net/dev | cut -d: -f1 | tr -d ' '", "lo\n")

		echo := func(conn net.Conn) {
			line, _ := bufio.NewReader(conn).ReadString('\n')
			_, _ = io.WriteString(conn, "got "+line)
		}
		for range 2 {
			w.check(w.run(Job{Script: "for i in 1 2; do exec 3<>/dev/tcp/127.0.0.1/3128; echo $i >&3; cat <&3; done", Proxy: echo}), "got 1\ngot 2\n")
		}
		w.fails("echo >/dev/tcp/127.0.0.1/3128")

		// More than a stream's window, with each direction closed on its own.
		count := func(conn net.Conn) {
			n, _ := io.Copy(io.Discard, conn)
			_, _ = fmt.Fprint(conn, n)
		}
		w.check(w.run(Job{Proxy: count, Argv: []string{"perl", "-MIO::Socket::INET", "-e",
			`$c = IO::Socket::INET->new("127.0.0.1:3128"); print $c "x" x 3e6; shutdown $c, 1; print <$c>`}}), "3000000")
	})
}

func TestPeersAcrossLanes(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		peers, listening, done := make(chan Peer, 1), make(signal, 1), make(chan error)
		server := *w
		go func() {
			// The second port opens only once the client runs.
			_, err := server.try(ctx, Job{Argv: []string{"perl", "-MIO::Socket::INET", "-e", `$| = 1;
				for $port (8001, 8002) {
					$l = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$port", Listen => 5) or die;
					print "listening\n";
					$c = $l->accept; print $c "from $port\n"; close $c;
				}
				sleep`}, Stdout: listening, OnStart: func(r Running) { peers <- r.Peer }, Proxy: func(net.Conn) { t.Error("a peer reached the proxy") }})
			done <- err
		}()
		peer := <-peers
		<-listening
		if ports := peer.Ports(); !slices.Equal(ports, []int{8001}) {
			t.Errorf("ports %v", ports)
		}
		if _, err := peer.Dial(ProxyPort); err == nil {
			t.Error("dialled the peer's proxy")
		}
		w.spec.Lane = lanes[1-slices.Index(lanes, w.spec.Lane)]
		w.check(w.run(Job{Script: "cat </dev/tcp/localhost/8001; until cat </dev/tcp/127.0.0.1/8002; do sleep 0.05; done", Peers: func() []Peer { return []Peer{peer} }}),
			"from 8001\nfrom 8002\n")
		cancel()
		w.must(<-done)
		if _, err := peer.Dial(8002); err == nil || peer.Ports() != nil {
			t.Error("an ended job still has ports")
		}
	})
}
