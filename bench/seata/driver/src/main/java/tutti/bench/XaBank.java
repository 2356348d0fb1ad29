package tutti.bench;

import java.sql.SQLException;
import org.apache.seata.rm.datasource.xa.DataSourceProxyXA;

/** A bank on PostgreSQL, behind Seata's XA proxy. */
final class XaBank extends Bank {
    private final DataSourceProxyXA proxy;

    XaBank(Address address) {
        super(address);
        proxy = new DataSourceProxyXA(pool);
    }

    @Override
    void add(int account, int amount) throws SQLException {
        addThrough(proxy, account, amount);
    }

    @Override
    boolean awaitsPhaseTwo() throws SQLException {
        return findsRow("SELECT 1 FROM pg_prepared_xacts WHERE database = current_database()");
    }
}
