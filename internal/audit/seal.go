package audit

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"math"
	"reflect"
	"strings"
	"time"
)

// sealSize is how much of an HMAC-SHA256 is kept.
const sealSize = 16

// table is a sealed table whose rows are of type R.
type table[R any] struct {
	name    string
	columns []string
	fields  [][]int
}

var (
	jobsTable      = tableOf[jobRow]("jobs_stored")
	activityTable  = tableOf[activityRow]("activity_stored")
	changesTable   = tableOf[changeRow]("changes_stored")
	findingsTable  = tableOf[findingRow]("findings_stored")
	approvalsTable = tableOf[approvalRow]("approvals_stored")
	adminTable     = tableOf[adminRow]("admin_events_stored")
	policiesTable  = tableOf[policyRow]("policies_stored")
	chainTable     = tableOf[linkRow]("chain")
	retentionTable = tableOf[retentionRow]("retention")
)

func tableOf[R any](name string) table[R] {
	t := table[R]{name: name}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[R]()) {
		if column := field.Tag.Get("ch"); column != "" {
			t.columns, t.fields = append(t.columns, column), append(t.fields, field.Index)
		}
	}
	return t
}

func (t table[R]) columnList() string { return strings.Join(t.columns, ", ") + ", seal" }

// sealer makes keyed hashes. It serves one goroutine.
type sealer struct {
	mac hash.Hash
	buf []byte
}

func (s *Store) sealer() *sealer { return &sealer{mac: hmac.New(sha256.New, s.key)} }

func (s *sealer) sum(domain string, data []byte) string {
	s.mac.Reset()
	s.mac.Write(appendText(nil, domain))
	s.mac.Write(data)
	return string(s.mac.Sum(nil)[:sealSize])
}

// seal hashes a row. This encoding is a stored format. It leaves out empty
// columns, so that a column added later does not break the older rows' seals.
func (t table[R]) seal(s *sealer, row *R) string {
	b, value := s.buf[:0], reflect.ValueOf(row).Elem()
	for i, index := range t.fields {
		if field := value.FieldByIndex(index); !field.IsZero() && (field.Kind() != reflect.Slice || field.Len() > 0) {
			b = appendValue(appendText(b, t.columns[i]), reflect.Indirect(field))
		}
	}
	s.buf = b
	return s.sum(t.name, b)
}

func appendText(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

func appendValue(b []byte, v reflect.Value) []byte {
	switch {
	case v.Kind() == reflect.String:
		return appendText(b, v.String())
	case v.Kind() == reflect.Bool:
		return b // false is left out
	case v.CanInt():
		return binary.AppendVarint(b, v.Int())
	case v.CanUint():
		return binary.AppendUvarint(b, v.Uint())
	case v.CanFloat():
		return binary.AppendUvarint(b, math.Float64bits(v.Float()))
	case v.Kind() == reflect.Slice:
		b = binary.AppendUvarint(b, uint64(v.Len()))
		for i := range v.Len() {
			b = appendValue(b, v.Index(i))
		}
		return b
	}
	return binary.AppendVarint(b, v.Interface().(time.Time).UnixMicro())
}

// insert seals the rows, and returns once they are on disk.
func (t table[R]) insert(ctx context.Context, s *Store, rows []R) error {
	if len(rows) == 0 {
		return nil
	}
	sealer, values := s.sealer(), make([]any, len(t.fields)+1)
	return failed("write "+t.name, s.insert(ctx, t.name, t.columnList(), func(yield func([]any) bool) {
		for i := range rows {
			row := reflect.ValueOf(&rows[i]).Elem()
			for j, index := range t.fields {
				values[j] = row.FieldByIndex(index).Interface()
			}
			values[len(t.fields)] = t.seal(sealer, &rows[i])
			if !yield(values) {
				return
			}
		}
	}))
}

// scan visits the rows that the clause selects, and says whether each one's seal holds.
func (t table[R]) scan(ctx context.Context, s *Store, clause string, visit func(row *R, sealed bool) error) (stopped error) {
	var row, empty R
	var seal string
	sealer, targets := s.sealer(), make([]any, 0, len(t.fields)+1)
	for _, index := range t.fields {
		targets = append(targets, reflect.ValueOf(&row).Elem().FieldByIndex(index).Addr().Interface())
	}
	err := s.each(ctx, append(targets, &seal), func() bool {
		stopped = visit(&row, hmac.Equal([]byte(seal), []byte(t.seal(sealer, &row))))
		row = empty
		return stopped == nil
	}, "SELECT "+t.columnList()+" FROM airlock."+t.name+" FINAL "+clause)
	return cmp.Or(stopped, failed("read "+t.name, err))
}
