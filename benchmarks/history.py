"""How often `matrix history` finds a planted step, and how often it sees one that is not there. A simulation."""

from statistics import mean

from tests.verdict.history.simulate import false_alarm, planted

SIMULATIONS = 500

if __name__ == "__main__":
    for rough in (False, True):
        for noise in (0.02, 0.05):
            seeds = range(int(noise * 1e6), int(noise * 1e6) + SIMULATIONS)
            row = [f"{noise:.0%}{', rough' * rough}", f"{mean(false_alarm(n, noise, rough=rough) for n in seeds):.1%}"]
            for share in (0.05, 0.1, 0.2):
                rates = zip(*(planted(seed, noise, share, rough=rough) for seed in seeds), strict=True)
                row.append(" / ".join(f"{100 * mean(one):.0f}" for one in rates))
            print(f"| {' | '.join(row).replace('%', ' %')} |", flush=True)
    for runs, cells, count in ((30, 100, 100), (365, 4, 100)):
        rate = mean(false_alarm(seed, 0.05, runs=runs, cells=cells, rough=True) for seed in range(count))
        print(f"{runs} rough runs of {cells} cells: a false step in {rate:.1%} of {count} histories", flush=True)
