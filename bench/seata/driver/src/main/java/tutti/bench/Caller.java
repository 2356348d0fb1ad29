package tutti.bench;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.seata.core.context.RootContext;
import org.apache.seata.core.model.GlobalStatus;
import org.apache.seata.tm.api.GlobalTransaction;
import org.apache.seata.tm.api.GlobalTransactionContext;

/** Runs one global transaction after another, until its time is up. */
final class Caller implements Runnable {
    /** The time of each success, the two accounts of each committed transfer, and the failures. */
    record Tally(List<Long> nanos, List<int[]> transfers, long failed, String error) {}

    private final Driver.Job job;
    private final List<Bank> banks;
    private final Branches branches;
    private final long end;
    private final List<Long> nanos = new ArrayList<>();
    private final List<int[]> transfers = new ArrayList<>();
    private long failed;
    private String error;

    Caller(Driver.Job job, List<Bank> banks, Branches branches, long end) {
        this.job = job;
        this.banks = banks;
        this.branches = branches;
        this.end = end;
    }

    Tally tally() {
        return new Tally(nanos, transfers, failed, error);
    }

    @Override
    public void run() {
        // Each new proxy makes its own mode the JVM's default, and AT's does nothing under another's.
        if (!banks.isEmpty()) {
            RootContext.bindBranchType(job.databases().getFirst().mode());
        }
        for (long start = System.nanoTime(); start - end < 0; start = System.nanoTime()) {
            try {
                transact();
                nanos.add(System.nanoTime() - start);
            } catch (Exception failure) {
                failed++;
                error = failure.toString();
                RootContext.unbind();
            }
        }
    }

    private void transact() throws Exception {
        var random = ThreadLocalRandom.current();
        int[] accounts = {job.hot() ? 0 : random.nextInt(job.accounts()), random.nextInt(job.accounts())};
        GlobalTransaction transaction = GlobalTransactionContext.createNew();
        transaction.begin();
        try {
            if (banks.isEmpty()) {
                branches.registerEmpty(transaction.getXid());
            } else {
                banks.get(0).add(accounts[0], -1);
                banks.get(1).add(accounts[1], 1);
            }
        } catch (Exception failure) {
            transaction.rollback();
            throw failure;
        }
        if (job.rollback()) {
            transaction.rollback();
            expect(transaction, GlobalStatus.Rollbacked);
            return;
        }
        transaction.commit();
        expect(transaction, GlobalStatus.Committed);
        if (!banks.isEmpty()) {
            transfers.add(accounts);
        }
    }

    /** Seata tells of some failures only by the status. */
    private static void expect(GlobalTransaction transaction, GlobalStatus status) {
        if (transaction.getLocalStatus() != status) {
            throw new IllegalStateException("the transaction ended as " + transaction.getLocalStatus());
        }
    }
}
