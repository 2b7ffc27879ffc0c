import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.*;
import java.net.*;
import java.nio.file.Files;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.ha.HAServiceProtocol.*;
import org.apache.hadoop.hdfs.*;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.io.*;
import org.apache.hadoop.io.compress.*;
import org.apache.hadoop.metrics2.lib.*;
import org.apache.hadoop.minikdc.MiniKdc;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.log4j.*;

/**
 * HDFS on loopback in the working folder, with the config for its clients in {@code conf}.
 *
 * <p>Arguments: {@code plain}, {@code pair} (two NameNodes, two DataNodes) or {@code kerberos}; a
 * port for commands; a port for each NameNode. Any {@code -Ddfs.*} property is a setting. A
 * connection sends one line, a command of {@link #obey}, and reads the answer to its end.
 */
public class Cluster {
  static final Configuration conf = new HdfsConfiguration();
  static final Configuration site = new Configuration(false);
  static final NameNode[] namenodes = new NameNode[2];
  static final DataNode[] datanodes = new DataNode[2];
  static boolean isPair;
  static DistributedFileSystem hdfs;

  public static void main(String[] arguments) throws Exception {
    Logger.getRootLogger().setLevel(Level.WARN);
    Thread.currentThread().setUncaughtExceptionHandler((thread, failure) -> {
      failure.printStackTrace();
      Runtime.getRuntime().halt(1);
    });
    DefaultMetricsSystem.setMiniClusterMode(true);
    isPair = arguments[0].equals("pair");
    configure(arguments);
    if (arguments[0].equals("kerberos")) secure();
    new File("conf").mkdirs();
    try (OutputStream out = new FileOutputStream("conf/core-site.xml")) {
      site.writeXml(out);
    }
    site.forEach(entry -> conf.set(entry.getKey(), entry.getValue()));
    UserGroupInformation.setConfiguration(conf);

    NameNode.format(namenodeConf(0));
    if (isPair) {
      org.apache.commons.io.FileUtils.copyDirectory(new File("name0"), new File("name1"));
    }
    for (int index = 0; index < (isPair ? 2 : 1); index++) startNameNode(index);
    if (isPair) activate(0);
    for (int index = 0; index < (isPair ? 2 : 1); index++) startDataNode(index);
    hdfs = (DistributedFileSystem) FileSystem.get(conf);
    while (hdfs.getDataNodeStats().length < (isPair ? 2 : 1) || hdfs.getStatus().getRemaining() == 0) {
      Thread.sleep(50);
    }
    hdfs.setPermission(new Path("/"), FsPermission.getDirDefault());

    var server = new ServerSocket(Integer.parseInt(arguments[1]), 50, InetAddress.getLoopbackAddress());
    while (true) {
      Socket socket = server.accept();
      new Thread(() -> serve(socket)).start();
    }
  }

  static void configure(String[] arguments) throws IOException {
    if (isPair) {
      site.set("fs.defaultFS", "hdfs://pair");
      site.set("dfs.nameservices", "pair");
      site.set("dfs.ha.namenodes.pair", "nn0,nn1");
      site.set("dfs.client.failover.proxy.provider.pair",
          "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider");
      for (int index = 0; index < 2; index++) {
        site.set("dfs.namenode.rpc-address.pair.nn" + index, "127.0.0.1:" + arguments[2 + index]);
        conf.set("dfs.namenode.http-address.pair.nn" + index, "127.0.0.1:0");
      }
      conf.set("dfs.namenode.shared.edits.dir", folder("edits"));
      conf.set("dfs.ha.standby.checkpoints", "false");
      conf.set("dfs.ha.log-roll.period", "-1");
    } else {
      site.set("fs.defaultFS", "hdfs://127.0.0.1:" + arguments[2]);
    }
    for (String server : List.of("namenode.http-", "datanode.http.", "datanode.ipc.", "datanode.")) {
      conf.set("dfs." + server + "address", "127.0.0.1:0");
    }
    conf.set("dfs.datanode.hostname", "localhost");
    conf.set("dfs.replication", isPair ? "2" : "1");
    conf.set("dfs.heartbeat.interval", "1");
    conf.set("dfs.namenode.safemode.extension", "0");
    conf.set("dfs.namenode.redundancy.considerLoad", "false");
    // Lets this program's own client outlast a restart of the NameNode.
    conf.set("dfs.client.retry.policy.enabled", "true");
    conf.set("dfs.client.retry.policy.spec", "200,300");
    conf.set("hadoop.tmp.dir", new File("tmp").getAbsolutePath());
    conf.set("hadoop.http.authentication.signature.secret.file", "tmp/none");
    for (String key : System.getProperties().stringPropertyNames()) {
      if (key.startsWith("dfs.")) site.set(key, System.getProperty(key));
    }
    // The daemons need folders of web pages, which their jar lacks, and look here first.
    for (String name : List.of("hdfs", "datanode", "static")) {
      new File("src/main/webapps", name).mkdirs();
    }
  }

  /** Starts a KDC, and leaves {@code krb5.conf} and keytabs for clients. */
  static void secure() throws Exception {
    Properties settings = MiniKdc.createConf();
    settings.setProperty(MiniKdc.KDC_BIND_ADDRESS, "127.0.0.1");
    MiniKdc kdc = new MiniKdc(settings, new File("").getAbsoluteFile());
    kdc.start();
    Files.writeString(new File("krb5.conf").toPath(), """
        [libdefaults]
          default_realm = EXAMPLE.COM
          udp_preference_limit = 1
          dns_lookup_kdc = false
          dns_lookup_realm = false
          dns_canonicalize_hostname = false
        [realms]
          EXAMPLE.COM = {
            kdc = 127.0.0.1:%d
          }
        """.formatted(kdc.getPort()));
    kdc.createPrincipal(new File("agent.keytab"), "agent");
    String host = InetAddress.getLocalHost().getCanonicalHostName().toLowerCase();
    kdc.createPrincipal(new File("host.keytab"), "edge/" + host);
    kdc.createPrincipal(new File("hdfs.keytab"), "hdfs/localhost", "HTTP/localhost");
    site.set("hadoop.security.authentication", "kerberos");
    site.set("hadoop.rpc.protection", "privacy");
    site.set("dfs.data.transfer.protection", "privacy");
    for (String daemon : List.of("namenode", "datanode")) {
      site.set("dfs." + daemon + ".kerberos.principal", "hdfs/localhost@EXAMPLE.COM");
      conf.set("dfs." + daemon + ".keytab.file", "hdfs.keytab");
    }
    conf.set("dfs.web.authentication.kerberos.principal", "HTTP/localhost@EXAMPLE.COM");
    conf.set("dfs.block.access.token.enable", "true");
    conf.set("ignore.secure.ports.for.testing", "true");
    conf.set("hadoop.proxyuser.agent.hosts", "*");
    conf.set("hadoop.proxyuser.agent.users", "alice");
  }

  static String folder(String name) {
    return new File(name).toURI().toString();
  }

  static Configuration namenodeConf(int index) {
    Configuration own = new Configuration(conf);
    own.set("dfs.namenode.name.dir", folder("name" + index));
    if (isPair) own.set("dfs.ha.namenode.id", "nn" + index);
    return own;
  }

  static void startNameNode(int index) throws IOException {
    namenodes[index] = NameNode.createNameNode(new String[0], namenodeConf(index));
  }

  static void startDataNode(int index) throws IOException {
    Configuration own = new Configuration(conf);
    own.set("dfs.datanode.data.dir", folder("data" + index));
    datanodes[index] = DataNode.createDataNode(new String[0], own);
  }

  static void activate(int index) throws IOException {
    var request = new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER);
    if (namenodes[1 - index] != null) namenodes[1 - index].getRpcServer().transitionToStandby(request);
    namenodes[index].getRpcServer().transitionToActive(request);
  }

  static void serve(Socket socket) {
    try (socket; var out = new PrintStream(new BufferedOutputStream(socket.getOutputStream()), false, UTF_8)) {
      String line = new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8)).readLine();
      try {
        if (line != null) obey(line.split(" ")[0], line.substring(line.indexOf(' ') + 1), out);
        out.print("done");
      } catch (Throwable failure) {
        failure.printStackTrace(out);
      }
    } catch (IOException gone) {
      gone.printStackTrace();
    }
  }

  static void obey(String command, String subject, PrintStream out) throws Exception {
    int index = subject.equals("1") ? 1 : 0;
    switch (command) {
      case "start-namenode" -> startNameNode(index);
      case "start-datanode" -> startDataNode(index);
      case "stop-namenode" -> {
        namenodes[index].stop();
        namenodes[index].join();
        namenodes[index] = null;
      }
      case "stop-datanode" -> datanodes[index].shutdown();
      case "activate" -> activate(index);
      case "fsyncs" -> {
        var field = datanodes[index].getMetrics().getClass().getDeclaredField("fsyncCount");
        field.setAccessible(true);
        out.println(((MutableCounterLong) field.get(datanodes[index].getMetrics())).value());
      }
      case "put" -> {
        String[] arguments = {"-put", subject, "/" + UUID.randomUUID()};
        if (new FsShell(conf).run(arguments) != 0) throw new IOException("-put failed");
      }
      case "protect" -> hdfs.mkdirs(new Path(subject));
      case "share" -> hdfs.setPermission(new Path(subject), FsPermission.getDirDefault());
      case "tear" -> {
        while (!hdfs.recoverLease(new Path(subject))) Thread.sleep(200);
        FSDataOutputStream file = hdfs.append(new Path(subject));
        file.writeBytes("a line that was never committed\nand half of ano");
        file.hsync();
      }
      case "list" -> {
        for (FileStatus file : files(new Path(subject))) {
          try {
            String state = hdfs.isFileClosed(file.getPath()) ? "closed" : "open";
            String path = file.getPath().toUri().getPath();
            out.println(path + " " + file.getLen() + " " + file.getOwner() + " " + state);
          } catch (FileNotFoundException renamedMeanwhile) {
            continue;
          }
        }
      }
      case "read" -> {
        for (FileStatus file : files(new Path(subject))) {
          try {
            print(file.getPath(), out);
          } catch (FileNotFoundException renamedMeanwhile) {
            break;
          }
        }
      }
      default -> throw new IllegalArgumentException(command);
    }
  }

  static List<FileStatus> files(Path folder) throws IOException {
    List<FileStatus> found = new ArrayList<>();
    for (FileStatus entry : hdfs.exists(folder) ? hdfs.listStatus(folder) : new FileStatus[0]) {
      found.addAll(entry.isDirectory() ? files(entry.getPath()) : List.of(entry));
    }
    return found;
  }

  /** Prints a stream as it is after decompression, and a SequenceFile's values a line each. */
  static void print(Path path, PrintStream out) throws Exception {
    Configuration reading = new Configuration(conf) {
      @Override
      public Class<?> getClassByName(String name) throws ClassNotFoundException {
        return name.endsWith(".ZStandardCodec") ? io.airlift.compress.zstd.ZstdCodec.class : super.getClassByName(name);
      }
    };
    reading.set("io.compression.codecs", ZStandardCodec.class.getName());
    try (FSDataInputStream in = hdfs.open(path)) {
      boolean isSequence = Arrays.equals(in.readNBytes(3), "SEQ".getBytes(UTF_8));
      in.seek(0);
      if (!isSequence) {
        CompressionCodec codec = new CompressionCodecFactory(reading).getCodec(path);
        (codec == null ? in : codec.createInputStream(in)).transferTo(out);
        return;
      }
    }
    // In two splits, as a job would, so that the markers are used.
    long length = hdfs.getFileStatus(path).getLen();
    for (long[] split : new long[][] {{0, length / 2}, {length / 2, length}}) {
      try (var reader = new SequenceFile.Reader(reading, SequenceFile.Reader.file(path))) {
        if (split[0] > reader.getPosition()) reader.sync(split[0]);
        else if (split[0] > 0) continue;
        var value = (BinaryComparable) reader.getValueClass().getConstructor().newInstance();
        long position = reader.getPosition();
        long end = split[1] > position ? split[1] : length;
        while (reader.next(new LongWritable(), (Writable) value) && !(position >= end && reader.syncSeen())) {
          out.write(value.getBytes(), 0, value.getLength());
          out.println();
          position = reader.getPosition();
        }
      }
    }
  }
}
