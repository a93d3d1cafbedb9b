package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/image"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
)

func newImageCommand(a *app) *cobra.Command {
	return parent("image", "Add, list and remove the OCI images that jobs can run in",
		newImageAddCommand(a),
		a.operating(command("list", "List the images", "airlock image list"), a.listImages),
		a.operating(command("remove NAME", "Remove an image", "airlock image remove python"), a.removeImage))
}

func newImageAddCommand(a *app) *cobra.Command {
	var source image.Source
	cmd := command("add NAME SOURCE", "Verify an image and store it for the workers",
		"airlock image add python python:3.13-slim", "airlock image add tools ./tools.tar")
	cmd.Long = `Verify an image and store it for the workers, in place of any other of that name.
SOURCE is a reference to a registry, the directory of an OCI layout, or an archive
of 'docker save'. A registry gets the credentials of 'docker login'.`
	cmd.Flags().StringVar(&source.Tag, "tag", "", "the `tag` to take from a layout or an archive that has several")
	cmd.Flags().StringVar(&source.Architecture, "arch", "", "amd64 or arm64 (default: the workers')")
	cmd.Flags().StringVar(&source.User, "user", "", "run its jobs as this `user[:group]` (default: its USER)")
	return a.operating(cmd, func(ctx context.Context, n *node.Node, args []string) error {
		source.Location = args[1]
		return a.addImage(ctx, n, args[0], source)
	})
}

func (a *app) addImage(ctx context.Context, n *node.Node, name string, source image.Source) error {
	if !protocol.ValidName(name) {
		return fmt.Errorf("the name %.80q is not valid: use %s", name, protocol.NameRule)
	}
	if source.Architecture == "" {
		source.Architecture = workersArchitecture(ctx, n)
	}
	// The usual temporary directory may be in memory.
	if err := os.MkdirAll(n.Config.Home, 0o700); err != nil {
		return err
	}
	if !a.json {
		a.note("reading %s for linux/%s", text.Line(source.Location), text.Line(source.Architecture))
	}
	read, err := image.Read(ctx, source, n.Config.Home, image.DefaultBounds)
	if err != nil {
		return err
	}
	defer read.Close()
	added := registry.Image{
		Image:  &record.Image{Name: name, Digest: read.Digest, Architecture: read.Architecture, Env: read.Env, Bytes: read.Size(), Directory: read.Directory},
		Source: text.Path(source.Location), AddedAt: time.Now().UTC().Truncate(time.Second),
	}
	if u := read.User; u.UID != 0 {
		added.User = &record.ImageUser{Uid: u.UID, Gid: u.GID, Name: u.Name, Home: u.Home}
	}
	if err := n.Registry.AddImage(ctx, added, read.WriteArchive); err != nil {
		return err
	}
	return a.imagesChanged(n, added)
}

// workersArchitecture is this machine's if no worker answers.
func workersArchitecture(ctx context.Context, n *node.Node) string {
	awaitWorker(ctx, n, "")
	for _, worker := range n.Fleet.Workers("") {
		return worker.Architecture
	}
	return runtime.GOARCH
}

func (a *app) removeImage(ctx context.Context, n *node.Node, args []string) error {
	removed, err := n.Registry.RemoveImage(ctx, args[0])
	if err != nil {
		return err
	}
	return a.imagesChanged(n, removed)
}

func (a *app) imagesChanged(n *node.Node, changed registry.Image) error {
	_ = n.Conn.Publish(work.ImagesChanged, nil) // a worker that misses it looks within minutes
	return a.printImages(changed)
}

func (a *app) listImages(ctx context.Context, n *node.Node, _ []string) error {
	images, err := n.Registry.Images(ctx)
	if err != nil {
		return err
	}
	return a.printImages(images...)
}

type imageRow struct {
	Name         string    `json:"name"`
	Digest       string    `json:"digest"`
	Architecture string    `json:"architecture"`
	Bytes        int64     `json:"bytes"`
	Source       string    `json:"source"`
	AddedAt      time.Time `json:"added_at"`
}

func (a *app) printImages(images ...registry.Image) (err error) {
	for _, m := range images {
		err = cmp.Or(err, a.report(imageRow{m.Name, m.Digest, m.Architecture, m.Bytes, m.Source, m.AddedAt},
			"%-16s %s  %s %9s  %s", m.Name, m.Digest, m.Architecture, text.Bytes(m.Bytes), text.Line(m.Source)))
	}
	return err
}
