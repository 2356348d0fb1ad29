package tutti.bench;

import java.sql.SQLException;
import org.apache.seata.rm.datasource.DataSourceProxy;

/** A bank behind Seata's AT proxy. */
final class AtBank extends Bank {
    private static final String UNDO_TABLE = """
            CREATE TABLE undo_log (%s, branch_id BIGINT NOT NULL, xid VARCHAR(128) NOT NULL,
                context VARCHAR(128) NOT NULL, log_status INT NOT NULL, log_created TIMESTAMP(6) NOT NULL,
                log_modified TIMESTAMP(6) NOT NULL, UNIQUE (xid, branch_id))""";

    private final DataSourceProxy proxy;

    AtBank(Address address) throws SQLException {
        super(address);
        execute(UNDO_TABLE.formatted(
                address.isMysql() ? "rollback_info LONGBLOB NOT NULL" : "id SERIAL, rollback_info BYTEA NOT NULL"));
        proxy = new DataSourceProxy(pool);
    }

    @Override
    void add(int account, int amount) throws SQLException {
        addThrough(proxy, account, amount);
    }

    /** Rows of another status only fence off a late branch, and Seata keeps them for days. */
    @Override
    boolean awaitsPhaseTwo() throws SQLException {
        return findsRow("SELECT 1 FROM undo_log WHERE log_status = 0 LIMIT 1");
    }

    @Override
    void close() throws Exception {
        proxy.close();
        super.close();
    }
}
