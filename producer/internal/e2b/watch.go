package e2b

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// A sandbox's jobs have kernels of their own, so no inotify hears them all. A watch compares listings instead.
const (
	watchEvery = 200 * time.Millisecond
	// A client that polls has its watchers kept in the registry, which bounds them.
	maxWatchers, maxWatcherBytes = 8, 128 << 10
)

type fileEvent struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

type watchMessage struct {
	Start      *nothing   `json:"start,omitempty"`
	Filesystem *fileEvent `json:"filesystem,omitempty"`
	KeepAlive  *nothing   `json:"keepalive,omitempty"`
}

// changes returns the events that lead from one listing to the next: what went, then what came or changed.
func changes(before, after map[string]registry.Look) (events []fileEvent) {
	add := func(name, kind string) { events = append(events, fileEvent{Name: name, Type: "EVENT_TYPE_" + kind}) }
	came, moved := map[registry.Look]bool{}, map[registry.Look]bool{}
	for name, look := range after {
		if before[name].Kind != look.Kind {
			came[look] = true
		}
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(before))) {
		switch look := before[name]; {
		case after[name].Kind == look.Kind:
		case came[look]:
			moved[look] = true
			add(name, "RENAME")
		default:
			add(name, "REMOVE")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(after)) {
		old, look := before[name], after[name]
		if old.Kind != look.Kind {
			add(name, "CREATE")
			if look.Kind == pb.KindFile && look.Size > 0 && !moved[look] {
				add(name, "WRITE")
			}
			continue
		}
		if look.Kind != pb.KindDirectory && (old.Size != look.Size || old.Modified != look.Modified) {
			add(name, "WRITE")
		}
		if old.Mode != look.Mode {
			add(name, "CHMOD")
		}
	}
	return events
}

// poll brings a watcher up to date, and returns what has changed. The first poll only looks.
func (c call) poll(ctx context.Context, w *registry.Watcher) ([]fileEvent, error) {
	direct, depth, first := c.direct(), 1, w.Seen == nil
	if w.Recursive {
		depth = 0
	}
	files, err := direct.List(ctx, w.Path, depth)
	switch code := codeOf(err); {
	case code == pb.CodeBadWorkspace:
		return nil, protocol.Refusal(codeUnsupported, "Airlock does not support watching %.200q, which is outside the sandbox's own directories", w.Path)
	case err != nil && (first || code != pb.CodeNotFound): // a directory that has gone is empty
		return nil, err
	}
	seen, byName := map[string]registry.Look{}, map[string]*pb.File{}
	for _, file := range files {
		name := text.RawPath(strings.TrimPrefix(file.Path, w.Path+"/"))
		seen[name] = registry.Look{Kind: file.Kind, Size: file.Size, Mode: file.GetMode(), Modified: file.ModifiedAt.AsTime().UnixNano()}
		byName[name] = file
	}
	before := w.Seen
	w.Seen = seen
	if first {
		return nil, nil
	}
	events := changes(before, seen)
	for i, event := range events {
		if file := byName[event.Name]; w.Entries && file != nil {
			events[i].Entry = new(entryOf(ctx, direct, file))
		}
	}
	return events, nil
}

func (c call) watcherOf(q *fileRequest) registry.Watcher {
	return registry.Watcher{Path: c.filePath(q.Path), Recursive: q.Recursive, Entries: q.IncludeEntry}
}

func watchDir(ctx context.Context, c call, q *fileRequest, send func(watchMessage) error) error {
	w := c.watcherOf(q)
	if _, err := c.poll(ctx, &w); err != nil {
		return err
	}
	if err := send(watchMessage{Start: &nothing{}}); err != nil {
		return err
	}
	for pause := watchEvery; routine.Sleep(ctx, pause); {
		began := time.Now()
		events, err := c.poll(ctx, &w)
		if err != nil && protocol.AsRefusal(err).RetryAfter == nil {
			return err
		}
		pause = min(max(watchEvery, 5*time.Since(began)), 5*time.Second) // a large tree is listed more seldom
		for _, event := range events {
			if err := send(watchMessage{Filesystem: &event}); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

func checkWatcher(w *registry.Watcher) error {
	if stored, _ := json.Marshal(w); len(stored) > maxWatcherBytes {
		return protocol.Refusal(pb.CodeTooLarge, "%.200q has %d files, too many for a polled watcher; use a streaming watch", w.Path, len(w.Seen))
	}
	return nil
}

func (f *front) createWatcher(ctx context.Context, c call, q *fileRequest) (map[string]string, error) {
	others, err := f.Registry.Watchers(ctx, c.box.ID)
	if err != nil {
		return nil, err
	}
	if len(others) >= maxWatchers {
		return nil, protocol.Refusal(pb.CodeBacklogFull, "the sandbox has %d watchers, which is the limit; stop one", maxWatchers)
	}
	id := rand.Text()
	return map[string]string{"watcherId": id}, f.Registry.ChangeWatcher(ctx, c.box.ID, id, func(w *registry.Watcher) (bool, error) {
		*w = c.watcherOf(q)
		if _, err := c.poll(ctx, w); err != nil {
			return false, err
		}
		return true, checkWatcher(w)
	})
}

func (f *front) watcherEvents(ctx context.Context, c call, q *fileRequest) (map[string][]fileEvent, error) {
	var events []fileEvent
	err := f.Registry.ChangeWatcher(ctx, c.box.ID, q.WatcherID, func(w *registry.Watcher) (changed bool, err error) {
		if w.Path == "" {
			return false, protocol.Refusal(pb.CodeNotFound, "there is no watcher %q", q.WatcherID)
		}
		if events, err = c.poll(ctx, w); err != nil {
			return false, err
		}
		return len(events) > 0, checkWatcher(w)
	})
	return map[string][]fileEvent{"events": append([]fileEvent{}, events...)}, err
}

func (f *front) removeWatcher(ctx context.Context, c call, q *fileRequest) (nothing, error) {
	return nothing{}, f.Registry.RemoveWatcher(ctx, c.box.ID, q.WatcherID)
}
