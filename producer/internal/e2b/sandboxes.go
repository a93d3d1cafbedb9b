package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/registry"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	// envdVersion is the version of E2B's in-sandbox server whose calls the front has. Clients pick features by it.
	envdVersion = "0.6.4"
	// defaultTemplate is what clients ask for when their user names none.
	defaultTemplate = "base"
	// ownWorkspace names a session's own workspace in a request, so that a job fails if that has gone, and does not get the host's.
	ownWorkspace = "/sandbox/work"
	// maxLabels bounds a sandbox's metadata and variables together, since each call reads them.
	maxLabels = 128 << 10
)

func (f *front) routeSandboxes() {
	for _, version := range []string{"", "/v2"} {
		f.api.Handle("POST "+version+"/sandboxes", handler(f.create))
		f.api.Handle("GET "+version+"/sandboxes", handler(f.list))
		f.api.Handle("POST "+version+"/sandboxes/{id}/connect", f.own(f.connect))
	}
	f.api.Handle("GET /sandboxes/metrics", handler(refuseCall))
	f.api.Handle("GET /sandboxes/{id}", f.own(f.show))
	f.api.Handle("POST /sandboxes/{id}/timeout", f.own(f.setTimeout))
	f.api.Handle("DELETE /sandboxes/{id}", f.own(f.kill))
	f.sandbox.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
}

// own serves a call on one of the agent's live sandboxes. Another agent's sandbox is reported as not found.
func (f *front) own(serve func(http.ResponseWriter, *http.Request, call) error) handler {
	return func(w http.ResponseWriter, r *http.Request) (err error) {
		c := callOf(r.Context())
		if c.box, err = f.Registry.FrontSession(r.Context(), r.PathValue("id")); err != nil {
			return err
		}
		if c.box.Agent != c.account.Name || !c.box.Live(time.Now()) {
			return registry.NoFrontSession(r.PathValue("id"))
		}
		return serve(w, r, c)
	}
}

type newSandbox struct {
	TemplateID string
	Timeout    *int32
	Metadata   map[string]string
	EnvVars    map[string]string
	Internet   *bool `json:"allow_internet_access"`
	Network    map[string]json.RawMessage
	Secure     *bool // every sandbox is

	AutoPause, AutoPauseMemory bool
	AutoResume                 struct{ Enabled bool }
	MCP, IAM                   map[string]any
	VolumeMounts               []any
}

// sandbox checks what a client asks for, and returns it without its id, times and image.
func (q newSandbox) sandbox() (box registry.FrontSession, err error) {
	switch {
	case q.AutoPause || q.AutoResume.Enabled:
		return box, unsupported("pausing a sandbox (autoPause, autoResume)")
	case q.MCP != nil:
		return box, unsupported("mcp")
	case len(q.IAM) > 0:
		return box, unsupported("iam")
	case len(q.VolumeMounts) > 0:
		return box, unsupported("volumeMounts")
	}
	box = registry.FrontSession{Metadata: q.Metadata, Env: q.EnvVars, Internet: q.Internet}
	for _, name := range slices.Sorted(maps.Keys(q.Network)) {
		if name != "allowPublicTraffic" {
			return box, protocol.Refusal(codeUnsupported, "Airlock does not support network.%.40s: the agent's policy sets the network", name)
		}
		if json.Unmarshal(q.Network[name], &box.PublicPorts) != nil {
			return box, invalid("network.allowPublicTraffic must be true or false")
		}
	}
	if labels, _ := json.Marshal(box); len(labels) > maxLabels {
		return box, protocol.Refusal(pb.CodeTooLarge, "metadata and envVars have %d bytes together, and the limit is %d", len(labels), maxLabels)
	}
	return box, nil
}

// checkOffline refuses a sandbox that must have no network while the policy gives its jobs one.
func checkOffline(box registry.FrontSession, rules *registry.Policy) error {
	if box.Internet != nil && !*box.Internet && !rules.Sandbox.Network.None() {
		return unsupported("allow_internet_access: false for an agent whose policy has a network")
	}
	return nil
}

func (f *front) create(w http.ResponseWriter, r *http.Request) error {
	ctx, c := r.Context(), callOf(r.Context())
	var q newSandbox
	if err := decode(w, r, &q); err != nil {
		return err
	}
	box, err := q.sandbox()
	if err = cmp.Or(err, checkOffline(box, c.rules)); err != nil {
		return err
	}
	box.ID, box.Agent, box.StartedAt = "i"+strings.ToLower(rand.Text()[:26]), c.account.Name, time.Now()
	if box.EndAt, err = f.endIn(box, q.Timeout); err != nil {
		return err
	}
	if q.TemplateID != defaultTemplate || slices.Contains(c.rules.Sandbox.Images, defaultTemplate) {
		box.Image = q.TemplateID
	}
	image, err := f.Registry.ImageFor(ctx, c.rules.Policy, box.Image)
	if err != nil {
		return err
	}
	box.Image = image.GetName()
	if err := f.Registry.AddFrontSession(ctx, box, f.Config.API.AgentSandboxes); err != nil {
		return err
	}
	f.setAlarm(box)
	if _, err := c.Workspace(box.ID).Open(ctx, userHome); err != nil {
		f.group.Go(func() { _ = f.end(f.group.Context, box, true) }) // or it goes at its time-out
		return err
	}
	return reply(w, http.StatusCreated, f.describe(r, box))
}

func (f *front) connect(w http.ResponseWriter, r *http.Request, c call) (err error) {
	var q struct {
		Timeout *int32
		Memory  *bool // matters only to a paused sandbox
	}
	if err := decode(w, r, &q); err != nil {
		return err
	}
	if c.box, err = f.moveEnd(r.Context(), c.box, q.Timeout, false); err != nil {
		return err
	}
	return f.show(w, r, c)
}

func (f *front) show(w http.ResponseWriter, r *http.Request, c call) error {
	return reply(w, http.StatusOK, f.describe(r, c.box))
}

func (f *front) setTimeout(w http.ResponseWriter, r *http.Request, c call) error {
	var q struct{ Timeout *int32 }
	err := decode(w, r, &q)
	if err == nil {
		_, err = f.moveEnd(r.Context(), c.box, q.Timeout, true)
	}
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (f *front) kill(w http.ResponseWriter, r *http.Request, c call) error {
	err := f.end(context.WithoutCancel(r.Context()), c.box, true)
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// description is a sandbox as every call of the API shows it.
type description struct {
	SandboxID          string            `json:"sandboxID"`
	TemplateID         string            `json:"templateID"`
	Alias              string            `json:"alias"`
	ClientID           string            `json:"clientID"`
	EnvdVersion        string            `json:"envdVersion"`
	EnvdAccessToken    string            `json:"envdAccessToken"`
	TrafficAccessToken string            `json:"trafficAccessToken,omitempty"`
	Domain             string            `json:"domain"`
	State              string            `json:"state"`
	StartedAt          time.Time         `json:"startedAt"`
	EndAt              time.Time         `json:"endAt"`
	Metadata           map[string]string `json:"metadata,omitempty"`
	CPUCount           int               `json:"cpuCount"`
	MemoryMB           int64             `json:"memoryMB"`
	DiskSizeMB         int64             `json:"diskSizeMB"`
	Internet           *bool             `json:"allowInternetAccess"`
	Network            map[string]bool   `json:"network,omitempty"`
	Lifecycle          map[string]any    `json:"lifecycle"`
}

func templateOf(box registry.FrontSession) string { return cmp.Or(box.Image, defaultTemplate) }

func (f *front) describe(r *http.Request, box registry.FrontSession) description {
	rules := callOf(r.Context()).rules
	d := description{
		SandboxID: box.ID, TemplateID: templateOf(box), Alias: templateOf(box), ClientID: "airlock", EnvdVersion: envdVersion,
		EnvdAccessToken: f.accessToken(box.ID), Domain: f.domainOf(r), State: "running",
		StartedAt: box.StartedAt.UTC(), EndAt: box.EndAt.UTC(), Metadata: box.Metadata,
		CPUCount: runtime.NumCPU(), MemoryMB: rules.Limits.Memory >> 20, DiskSizeMB: rules.Limits.Disk >> 20,
		Lifecycle: map[string]any{"onTimeout": "kill", "autoResume": false},
	}
	if box.Internet != nil {
		d.Internet = new(!rules.Sandbox.Network.None())
	}
	if box.PublicPorts != nil {
		d.Network = map[string]bool{"allowPublicTraffic": *box.PublicPorts}
	}
	if box.PublicPorts == nil || *box.PublicPorts {
		// The address that a client makes for a port then works as it is, and the id alone opens nothing.
		d.Domain = f.trafficToken(box.ID) + "." + d.Domain
	} else {
		d.TrafficAccessToken = f.trafficToken(box.ID)
	}
	return d
}

// domainOf returns the name below which ports are reached. An IP address has none below it, so it
// gives way to localhost, all of whose names browsers and curl take for loopback.
func (f *front) domainOf(r *http.Request) string {
	front := &url.URL{Host: r.Host}
	if public, err := url.Parse(f.Config.API.PublicURL); err == nil && public.Host != "" {
		front = public
	}
	ip, err := netip.ParseAddr(front.Hostname())
	switch {
	case err != nil:
		return front.Host
	case ip.IsLoopback():
		return strings.TrimSuffix("localhost:"+front.Port(), ":")
	}
	return "airlock.invalid" // it serves as a Host header, and leads nowhere else
}
