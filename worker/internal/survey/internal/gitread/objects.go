package gitread

import (
	"bufio"
	"compress/zlib"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/reftable"
)

// MaxObjectBytes is the size of the largest object that is held in memory.
const MaxObjectBytes = 64 << 20

// Kinds of object.
const (
	Commit = "commit"
	Tree   = "tree"
	Blob   = "blob"
	Tag    = "tag"
)

var errTooLarge = errors.New("the object is too large to read")

// Repository is one state of a repository. It is not safe for concurrent use.
type Repository struct {
	// Dir is the common git directory.
	Dir string
	// Settings is Dir/config; it is empty if that cannot be read.
	Settings []Setting

	files      Files
	idSize     int
	objectDirs []string
	packs      []*pack
	inflater   io.ReadCloser
	buffer     *bufio.Reader
	bases      map[location]object
	baseBytes  int
	trees      map[ID]map[string]TreeEntry
	treeSize   int
	stacks     map[string]*reftable.Stack
	indexes    map[string]Index
}

type object struct {
	kind string
	data []byte
}

// Open reads only the settings; all else is read on demand. Close the result.
func Open(files Files, dir string) *Repository {
	r := &Repository{Dir: dir, files: files, idSize: sha1.Size, stacks: map[string]*reftable.Stack{}, indexes: map[string]Index{}}
	r.Settings, _ = files.Config(dir + "/config")
	if r.Setting("extensions", "objectformat") == "sha256" {
		r.idSize = sha256.Size
	}
	return r
}

// Close closes the packs.
func (r *Repository) Close() {
	for _, p := range r.packs {
		p.close()
	}
}

// Setting returns the last value of a key that has no subsection.
func (r *Repository) Setting(section, key string) (value string) {
	for _, s := range r.Settings {
		if s.Section == section && s.Subsection == "" && s.Key == key {
			value = s.Value
		}
	}
	return value
}

// ParseID returns the empty ID for anything but an object's name in hexadecimal.
func (r *Repository) ParseID(text string) ID {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != r.idSize || strings.Trim(text, "0") == "" {
		return ""
	}
	return ID(raw)
}

// Hash names the object whose content is the next size bytes.
func (r *Repository) Hash(kind string, size int64, content io.Reader) (ID, error) {
	h := r.newHash(kind, size)
	_, err := io.CopyN(h, content, size)
	return ID(h.Sum(nil)), err
}

// Sum names the object with this content.
func (r *Repository) Sum(kind string, data []byte) ID {
	h := r.newHash(kind, int64(len(data)))
	h.Write(data)
	return ID(h.Sum(nil))
}

func (r *Repository) newHash(kind string, size int64) hash.Hash {
	h := sha1.New()
	if r.idSize == sha256.Size {
		h = sha256.New()
	}
	_, _ = fmt.Fprintf(h, "%s %d\x00", kind, size)
	return h
}

// load finds the object directories and their packs, once.
func (r *Repository) load() {
	if r.objectDirs != nil {
		return
	}
	r.objectDirs = []string{r.Dir + "/objects"}
	alternates, _ := r.files.ReadOptional(r.Dir+"/objects/info/alternates", 4<<10)
	for line := range strings.SplitSeq(string(alternates), "\n") {
		if line != "" && line[0] != '#' && len(r.objectDirs) < 8 {
			r.objectDirs = append(r.objectDirs, fspath.Resolve(r.Dir+"/objects", line))
		}
	}
	for _, dir := range r.objectDirs {
		entries, _ := r.files.ReadDir(dir + "/pack")
		for _, entry := range entries {
			if stem, ok := strings.CutSuffix(entry.Name(), ".idx"); ok && len(r.packs) < maxPacks {
				// A pack that cannot be opened holds nothing, for git too.
				if p, err := openPack(r.files, dir+"/pack/"+stem, r.idSize); err == nil {
					r.packs = append(r.packs, p)
				}
			}
		}
	}
}

// locate returns an object's place in a pack, or else its loose file.
func (r *Repository) locate(id ID) (packed location, loose string) {
	if len(id) != r.idSize {
		return location{}, ""
	}
	r.load()
	for _, p := range r.packs {
		if offset, ok := p.find(id); ok {
			return location{p, offset}, ""
		}
	}
	digits := hex.EncodeToString([]byte(id))
	for _, dir := range r.objectDirs {
		if loose = dir + "/" + digits[:2] + "/" + digits[2:]; r.files.Exists(loose) {
			return location{}, loose
		}
	}
	return location{}, ""
}

// Has reports whether the repository claims to have the object.
func (r *Repository) Has(id ID) bool {
	packed, loose := r.locate(id)
	return packed.pack != nil || loose != ""
}

// Intact reports whether the object can be read and has the content that its name promises.
func (r *Repository) Intact(id ID) bool {
	return r.stream(id, 0, func(kind string, size int64, content io.Reader) error {
		got, err := r.Hash(kind, size, content)
		if err == nil && got != id {
			return errDamaged
		}
		return err
	}) == nil
}

// Read returns an object. The error is fs.ErrNotExist if there is none.
func (r *Repository) Read(id ID) (kind string, data []byte, err error) {
	var o object
	if err = r.stream(id, 0, o.fill); err == nil && r.Sum(o.kind, o.data) != id {
		err = errDamaged
	}
	if err != nil {
		return "", nil, fmt.Errorf("reading object %x: %w", string(id), err)
	}
	return o.kind, o.data, nil
}

// consumer must be done with content before anything else is read.
type consumer func(kind string, size int64, content io.Reader) error

func (o *object) fill(kind string, size int64, content io.Reader) error {
	if size > MaxObjectBytes {
		return errTooLarge
	}
	o.kind, o.data = kind, make([]byte, size)
	_, err := io.ReadFull(content, o.data)
	return err
}

func (r *Repository) stream(id ID, depth int, consume consumer) error {
	packed, loose := r.locate(id)
	if packed.pack != nil {
		return r.streamPacked(packed, depth, consume)
	}
	if loose == "" {
		return fs.ErrNotExist
	}
	file, err := r.files.Open(loose)
	if err != nil {
		return err
	}
	defer file.Close()
	inflated, err := r.inflate(file)
	if err != nil {
		return err
	}
	content := bufio.NewReaderSize(inflated, 64)
	header, err := content.ReadSlice(0)
	if err != nil {
		return errDamaged
	}
	kind, digits, _ := strings.Cut(string(header[:len(header)-1]), " ")
	size, err := strconv.ParseUint(digits, 10, 62)
	if err != nil {
		return errDamaged
	}
	return consume(kind, int64(size), content)
}

// inflate reuses one decompressor, which costs more to make than most objects do to read.
func (r *Repository) inflate(compressed io.Reader) (io.Reader, error) {
	if r.buffer == nil {
		r.buffer = bufio.NewReader(nil)
	}
	r.buffer.Reset(compressed)
	if resetter, ok := r.inflater.(zlib.Resetter); ok {
		return r.inflater, resetter.Reset(r.buffer, nil)
	}
	inflater, err := zlib.NewReader(r.buffer)
	if err != nil {
		return nil, err
	}
	r.inflater = inflater
	return inflater, nil
}
