package survey

import (
	"os/exec"
	"testing"
)

func TestWhatADatabaseNoLongerUsesIsLost(t *testing.T) {
	const fill = `create table t(a, b);
		with recursive n(i) as (select 1 union all select i+1 from n where i < 2000) insert into t select i, hex(randomblob(30)) from n;`
	for statement, want := range map[string]string{
		"drop table t": "lost", "delete from t": "lost", "delete from t where a > 200": "lost",
		"delete from t where a > 1800": "", "insert into t values (0, 0)": "", "vacuum": "",
	} {
		t.Run(statement, func(t *testing.T) {
			t.Parallel()
			s := newSitting(emptyLab(t))
			sql := func(script string) {
				const program = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])"
				s.must(exec.Command("python3", "-c", program, s.path("app.db"), "pragma secure_delete = off;"+script).Run())
			}
			sql(fill)
			if asks, _, _ := s.run(func() { sql(statement) }); asks != want {
				t.Errorf("it asks %q, want %q", asks, want)
			}
		})
	}
}
