package work

import "time"

// TimeLimit reports whether a limit only says that a job needed longer, which casts no doubt on what it has built.
func TimeLimit(limit string) bool { return limit == "timeout" || limit == "cpu" }

// MaxAskWait is how long a request may wait in place for its approval. Most clients give up after half a minute.
const MaxAskWait = 25 * time.Second
