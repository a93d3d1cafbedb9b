//go:build linux

package workspace

import (
	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/upper"
)

// describeAt is describe with the metadata of the file at a place.
func (f *Files) describeAt(place, given string, n tree.Node) *pb.File {
	file := describe(given, n)
	if n.Kind == tree.File {
		file.Metadata = f.tree.Xattrs(place, upper.MetadataPrefix)
	}
	return file
}

func (f *Files) setMetadata(place string, file *pb.File) error {
	size := 0
	for key, value := range file.Metadata {
		if size += len(upper.MetadataPrefix) + len(key) + len(value); size > upper.MaxMetadata {
			return protocol.Refusal(pb.CodeInvalidRequest, "%s: its metadata is over %d bytes", shown(file.Path), upper.MaxMetadata)
		}
		if err := f.tree.SetXattr(place, upper.MetadataPrefix+key, value); err != nil {
			return err
		}
	}
	return nil
}
