package stack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/serverconf"
	"github.com/airlock/airlock/internal/work"
)

// The embedded ClickHouse has no CREATE USER, and reads users.xml only when it starts.
// So the stack keeps the auditors' logins in a file, and restarts the engine when they change.
const auditorsFile = "auditors.json"

// restartPatience bounds how long others' queries can put off that restart, and with it the end of a revoked login.
const restartPatience = time.Minute

// clickHouseSpec returns the engine's directory and configuration.
func clickHouseSpec(home string, secrets config.Secrets) (dir string, spec serverconf.ClickHouse, err error) {
	dir = filepath.Join(home, "clickhouse")
	spec = serverconf.ClickHouse{
		Embedded: true, Writer: secrets.ClickHouseWriter, Reader: secrets.ClickHouseReader,
		BackupDir: filepath.Join(home, "backups"), Auditors: map[string]string{},
	}
	file := filepath.Join(dir, auditorsFile)
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, &spec.Auditors)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return dir, spec, fmt.Errorf("read the auditors' logins in %s: %w", file, err)
	}
	return dir, spec, nil
}

// serveAuditLogins answers one request at a time. Its connection ends with the server.
func (s *Stack) serveAuditLogins(cfg *config.Config, state *config.Stack, log *slog.Logger) error {
	nc, err := nats.Connect("", nats.InProcessServer(s.nats), nats.UserInfo(cfg.NATS.CoreUser, cfg.NATS.CorePassword), nats.NoReconnect())
	if err != nil {
		return err
	}
	home, address, secrets := cfg.Home, state.ClickHouse, state.Secrets
	answer := bus.Answer("_INBOX", func(ctx context.Context, login *work.AuditLogin) (*wrapperspb.BoolValue, error) {
		existed, err := saveAuditLogin(home, secrets, login)
		if err != nil {
			return nil, err
		}
		if err := awaitIdle(address, secrets.ClickHouseWriter, login.Name); err != nil {
			log.Warn("ClickHouse's running queries may fail", "error", err)
		}
		log.Info("restarting ClickHouse to change a login", "login", login.Name)
		return wrapperspb.Bool(existed), s.clickhouse.Restart(ctx)
	})
	_, err = nc.Subscribe(bus.SetAuditLogin, func(m *nats.Msg) { _ = answer(context.Background(), nc, m) }) // the asker reports it
	return errors.Join(err, nc.Flush())
}

// awaitIdle returns once no query, backup or restore has run for a moment, since a command can be several in a row.
// It waits neither for the given login nor for inserts, which monitors repeat.
func awaitIdle(address, password, except string) error {
	ctx, cancel := context.WithTimeout(context.Background(), restartPatience)
	defer cancel()
	conn, err := dialClickHouse(address, password)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	const sql = "SELECT count() FROM system.processes WHERE query_id != queryID() AND query_kind != 'Insert' AND user != ?"
	for idle := 0; idle < 3; routine.Sleep(ctx, 30*time.Millisecond) {
		var running uint64
		if err := conn.QueryRow(ctx, sql, except).Scan(&running); err != nil {
			return err
		}
		idle++
		if running > 0 {
			idle = 0
		}
	}
	return nil
}

func saveAuditLogin(home string, secrets config.Secrets, login *work.AuditLogin) (existed bool, err error) {
	dir, spec, err := clickHouseSpec(home, secrets)
	if err != nil {
		return false, err
	}
	_, existed = spec.Auditors[login.Name]
	spec.Auditors[login.Name] = login.PasswordHash
	if login.PasswordHash == "" {
		delete(spec.Auditors, login.Name)
	}
	return existed, errors.Join(
		atomicfile.Write(filepath.Join(dir, auditorsFile), func(f *os.File) error { return json.NewEncoder(f).Encode(spec.Auditors) }),
		atomicfile.SyncDir(dir),
		writeFiles(dir, map[string]string{"users.xml": spec.RenderUsers()}),
	)
}
