-- For index-only scans, which came with 9.2. All columns are keys, as INCLUDE needs 11.
-- Q6, Q14 and Q15: revenue in a range of ship dates.
CREATE INDEX lineitem_revenue_by_date
    ON lineitem (l_shipdate, l_discount, l_quantity, l_extendedprice, l_partkey, l_suppkey);
-- Q8, Q9, Q17 and Q20: the lines of one part.
CREATE INDEX lineitem_revenue_by_part
    ON lineitem (l_partkey, l_suppkey, l_shipdate, l_orderkey, l_quantity, l_extendedprice, l_discount);
-- Q3, Q5, Q7 and Q10: the revenue of one order.
CREATE INDEX lineitem_revenue_by_order
    ON lineitem (l_orderkey, l_suppkey, l_shipdate, l_returnflag, l_extendedprice, l_discount);
-- Q4, Q18 and Q21: the lateness and the size of one order.
CREATE INDEX lineitem_delivery_by_order
    ON lineitem (l_orderkey, l_suppkey, l_commitdate, l_receiptdate, l_quantity);
-- Q3, Q4, Q5, Q8 and Q10: the orders of a period.
CREATE INDEX orders_by_date
    ON orders (o_orderdate, o_custkey, o_orderkey, o_shippriority, o_orderpriority);
-- Q2, Q9, Q11 and Q20: stock and cost.
CREATE INDEX partsupp_stock ON partsupp (ps_partkey, ps_suppkey, ps_supplycost, ps_availqty);
