"""What a pool keeps: sums of its windows by stratum, and no window itself. Start at `store`."""
