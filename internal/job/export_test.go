package job

import "fmt"

// Rows lists the table: each transition with every phase that it starts from, and every phase that it leads to.
func Rows() (rows []string) {
	for transition, r := range table {
		for _, p := range r.from {
			rows = append(rows, fmt.Sprint(transition, " from ", p))
		}
		for _, p := range r.to {
			rows = append(rows, fmt.Sprint(transition, " to ", p))
		}
	}
	return rows
}
