package textmodel

import (
	"archive/zip"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// A bundle holds a model's files as one value, for Open and for the registry. It is
// an uncompressed zip file, whose comment names its format.
const (
	formatPrefix = "airlock text model "
	format       = formatPrefix + "1"

	graphFile, tokenizerFile, configFile, tokenizerConfigFile = "model.onnx", "tokenizer.json", "config.json", "tokenizer_config.json"
)

// MaxBytes is the largest file of a model. ONNX allows no more in one file.
const MaxBytes = 2<<30 - 1

// IsBundle reports whether data claims to come from Pack.
func IsBundle(data []byte) bool { return bytes.HasPrefix(data, []byte("PK\x03\x04")) }

// FindGraph returns the ONNX file of the model in dir.
func FindGraph(dir string) (string, error) {
	var found []string
	for _, place := range []string{dir, filepath.Join(dir, "onnx")} {
		entries, _ := os.ReadDir(place) // a place that cannot be read holds none
		for _, entry := range entries {
			if entry.Name() == graphFile {
				return filepath.Join(place, graphFile), nil
			}
			if strings.EqualFold(filepath.Ext(entry.Name()), ".onnx") {
				found = append(found, filepath.Join(place, entry.Name()))
			}
		}
	}
	if len(found) != 1 {
		return "", fmt.Errorf("%s has %d .onnx files and no %s; name the model's file", dir, len(found), graphFile)
	}
	return found[0], nil
}

// Pack bundles an ONNX file's content with the files that lie beside it in dir,
// or above it if dir is named onnx.
func Pack(graph []byte, dir string) ([]byte, error) {
	files := map[string][]byte{graphFile: graph}
	size := len(graph)
	for _, name := range []string{tokenizerFile, configFile, tokenizerConfigFile} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if absolute, _ := filepath.Abs(dir); errors.Is(err, os.ErrNotExist) && filepath.Base(absolute) == "onnx" {
			data, err = os.ReadFile(filepath.Join(filepath.Dir(absolute), name))
		}
		switch {
		case err == nil:
			files[name], size = data, size+len(data)
		case !errors.Is(err, os.ErrNotExist):
			return nil, err
		case name != tokenizerConfigFile:
			return nil, fmt.Errorf("it is not from 'airlock model train', and a text classifier needs a %s beside it", name)
		}
	}
	out := bytes.NewBuffer(make([]byte, 0, size+4096))
	archive := zip.NewWriter(out)
	for _, name := range bundled {
		w, err := archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Store})
		if err == nil {
			_, err = w.Write(files[name])
		}
		if err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.SetComment(format), archive.Close())
	return out.Bytes(), err
}

var bundled = []string{graphFile, tokenizerFile, configFile, tokenizerConfigFile}

// unpack returns parts of data, not copies, and a hash of them.
func unpack(data []byte) (files map[string][]byte, version string, err error) {
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	switch {
	case err != nil:
		return nil, "", fmt.Errorf("it is damaged: %w", err)
	case !strings.HasPrefix(archive.Comment, formatPrefix):
		return nil, "", errors.New("it is an archive; unpack it and name its directory")
	case archive.Comment != format:
		return nil, "", fmt.Errorf("it has the format %.40q and this Airlock reads %q; upgrade Airlock", archive.Comment, format)
	}
	files = map[string][]byte{}
	hash := sha256.New()
	for _, file := range archive.File {
		start, err := file.DataOffset()
		if err != nil || start > int64(len(data)) || file.UncompressedSize64 > uint64(int64(len(data))-start) {
			return nil, "", fmt.Errorf("it is damaged: %w", cmp.Or(err, io.ErrUnexpectedEOF))
		}
		content := data[start:][:file.UncompressedSize64]
		if crc32.ChecksumIEEE(content) != file.CRC32 {
			return nil, "", fmt.Errorf("it is damaged: %w", zip.ErrChecksum)
		}
		files[file.Name] = content
		_, _ = fmt.Fprintf(hash, "%s %d\n", file.Name, len(content))
		_, _ = hash.Write(content)
	}
	return files, hex.EncodeToString(hash.Sum(nil))[:12], nil
}
