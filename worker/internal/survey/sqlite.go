package survey

import (
	"encoding/binary"
	"io"
)

// maxPages bounds the memory for one database.
const maxPages = 1 << 24

// withoutFreePages leaves out what an SQLite database no longer uses, since the bytes of a dropped table or of
// deleted rows stay in the file. Any other content is returned as it is.
func withoutFreePages(file *io.SectionReader) *io.SectionReader {
	header := make([]byte, 40)
	if _, err := file.ReadAt(header, 0); err != nil || string(header[:16]) != "SQLite format 3\x00" {
		return file
	}
	size := int64(header[16])<<8 | int64(header[17])<<16 // 1 stands for 65,536
	if size < 512 || size > 1<<16 || file.Size()/size > maxPages {
		return file
	}
	// Pages count from 1. A trunk page has the number of the next, a count, and that many free pages.
	free, page := make([]bool, file.Size()/size+1), make([]byte, size)
	number := func(data []byte, at int64) int64 { return int64(binary.BigEndian.Uint32(data[at:])) }
	for trunk := number(header, 32); trunk > 0 && trunk < int64(len(free)) && !free[trunk]; trunk = number(page, 0) {
		if _, err := file.ReadAt(page, (trunk-1)*size); err != nil {
			return file
		}
		free[trunk] = true
		for i := range min(number(page, 4), size/4-2) {
			if leaf := number(page, 8+4*i); leaf < int64(len(free)) {
				free[leaf] = true
			}
		}
	}
	used := pages{file: file, size: size}
	for i, isFree := range free[1:] {
		if !isFree {
			used.indexes = append(used.indexes, uint32(i))
		}
	}
	return io.NewSectionReader(used, 0, int64(len(used.indexes))*size)
}

// pages is some of a file's pages, joined. Its caller stays within them.
type pages struct {
	file    io.ReaderAt
	size    int64
	indexes []uint32
}

func (p pages) ReadAt(data []byte, offset int64) (done int, err error) {
	for done < len(data) && err == nil {
		page, within := (offset+int64(done))/p.size, (offset+int64(done))%p.size
		var n int
		n, err = p.file.ReadAt(data[done:min(len(data), done+int(p.size-within))], int64(p.indexes[page])*p.size+within)
		done += n
	}
	return done, err
}
