package tutti.bench;

import java.sql.SQLException;
import org.apache.seata.integration.tx.api.util.ProxyUtil;

/** A bank on PostgreSQL, changed by a TCC action with Seata's fence. */
final class TccBank extends Bank {
    /** With the indexes that Seata's own script makes. */
    private static final String FENCE_TABLE = """
            CREATE TABLE tcc_fence_log (xid VARCHAR(128), branch_id BIGINT, action_name VARCHAR(64) NOT NULL,
                status SMALLINT NOT NULL, gmt_create TIMESTAMP(3) NOT NULL, gmt_modified TIMESTAMP(3) NOT NULL,
                PRIMARY KEY (xid, branch_id));
            CREATE INDEX ON tcc_fence_log (gmt_modified);
            CREATE INDEX ON tcc_fence_log (status)""";

    /** Seata's interceptor around the action. Its Spring scanner applies the same one to a bean. */
    private static final Reserve RESERVE = ProxyUtil.createProxy(new Reserve());

    private final int number;

    TccBank(Address address) throws SQLException {
        super(address);
        execute(FENCE_TABLE);
        number = FencedDatabases.INSTANCE.add(pool);
    }

    @Override
    void add(int account, int amount) {
        RESERVE.attempt(number, account, amount);
    }

    /** Rows of another status are finished, and Seata keeps them for a day. */
    @Override
    boolean awaitsPhaseTwo() throws SQLException {
        return findsRow("SELECT 1 FROM tcc_fence_log WHERE status = 1 LIMIT 1");
    }
}
