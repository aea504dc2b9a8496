package budget

import (
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Together picks, from some hosts in their order, up to size that can be emptied at once:
// no service may have instances on several of them that it cannot spare together. What is
// on one host alone is paced by that host's own moves. Each host is its full service
// allocations. allows is asked of each choice too, with the indexes of the hosts.
func (r Rules) Together(j *judge.Judgement, hosts [][]*model.Allocation, size int, allows func([]int) bool) (picked []int) {
	leaving := map[verdict.Subject][]string{}
	budgets := map[verdict.Subject]Budget{}
	for i, host := range hosts {
		if len(picked) == size {
			break
		}
		own := map[verdict.Subject][]string{}
		fits := true
		for _, a := range host {
			service := r.ServiceOf(a.Job, a.JobKey(), a.TaskGroup)
			key := service.Subject()
			own[key] = append(own[key], a.ID)
			if _, known := budgets[key]; !known && len(leaving[key]) > 0 && service.Floor > 0 {
				budgets[key] = r.Of(j, j.Evidence.Jobs.View(a.JobKey()), service)
			}
		}
		for key, ids := range own {
			if budget, shared := budgets[key]; shared {
				all := slices.Concat(leaving[key], ids)
				fits = fits && len(budget.Spare(all)) == len(all)
			}
		}
		if len(picked) > 0 && (!fits || !allows(append(slices.Clip(picked), i))) {
			continue
		}
		picked = append(picked, i)
		for key, ids := range own {
			leaving[key] = append(leaving[key], ids...)
		}
	}
	return picked
}
