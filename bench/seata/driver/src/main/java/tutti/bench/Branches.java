package tutti.bench;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.seata.core.exception.TransactionException;
import org.apache.seata.core.model.BranchStatus;
import org.apache.seata.core.model.BranchType;
import org.apache.seata.core.model.Resource;
import org.apache.seata.core.rpc.netty.RmNettyRemotingClient;
import org.apache.seata.rm.DefaultResourceManager;
import org.apache.seata.rm.datasource.DataSourceManager;

/**
 * Seata's own AT resource manager, which also knows the branches that still await their phase-two
 * order, and has two resources without a database.
 */
final class Branches extends DataSourceManager {
    private record Empty(String getResourceGroupId, String getResourceId, BranchType getBranchType)
            implements Resource {}

    private static final List<String> EMPTY = List.of("debit", "credit");
    private static final String GROUP = "DEFAULT";

    private final Set<Long> waiting = ConcurrentHashMap.newKeySet();
    private final AtomicLong nextKey = new AtomicLong();

    /** To be called before Seata's clients start. */
    static Branches install() {
        var branches = new Branches();
        DefaultResourceManager.get(); // loads the stock managers, which would replace this one
        DefaultResourceManager.mockResourceManager(BranchType.AT, branches);
        return branches;
    }

    void offerEmptyResources() {
        EMPTY.forEach(name -> RmNettyRemotingClient.getInstance().registerResource(GROUP, name));
    }

    /** Registers a branch with one new lock on each empty resource. */
    void registerEmpty(String xid) throws TransactionException {
        String lock = "accounts:" + nextKey.getAndIncrement();
        for (String resource : EMPTY) {
            branchRegister(BranchType.AT, resource, null, xid, null, lock);
        }
    }

    boolean anyAwaitsOrder() {
        return !waiting.isEmpty();
    }

    @Override
    public Map<String, Resource> getManagedResources() {
        var resources = new HashMap<>(super.getManagedResources());
        EMPTY.forEach(name -> resources.put(name, new Empty(GROUP, name, BranchType.AT)));
        return resources;
    }

    @Override
    public Long branchRegister(BranchType type, String resource, String client, String xid, String data, String locks)
            throws TransactionException {
        Long branch = super.branchRegister(type, resource, client, xid, data, locks);
        waiting.add(branch);
        return branch;
    }

    @Override
    public void branchReport(BranchType type, String xid, long branch, BranchStatus status, String data)
            throws TransactionException {
        super.branchReport(type, xid, branch, status, data);
        if (status == BranchStatus.PhaseOne_Failed) {
            waiting.remove(branch);
        }
    }

    @Override
    public BranchStatus branchCommit(BranchType type, String xid, long branch, String resource, String data)
            throws TransactionException {
        BranchStatus status = EMPTY.contains(resource)
                ? BranchStatus.PhaseTwo_Committed
                : super.branchCommit(type, xid, branch, resource, data);
        waiting.remove(branch);
        return status;
    }

    @Override
    public BranchStatus branchRollback(BranchType type, String xid, long branch, String resource, String data)
            throws TransactionException {
        BranchStatus status = EMPTY.contains(resource)
                ? BranchStatus.PhaseTwo_Rollbacked
                : super.branchRollback(type, xid, branch, resource, data);
        if (status != BranchStatus.PhaseTwo_RollbackFailed_Retryable) {
            waiting.remove(branch);
        }
        return status;
    }
}
