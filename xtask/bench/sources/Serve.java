import java.util.TreeMap;

/** Counts words in a sorted map for some seconds. */
public final class Serve {
  static int respond(int count) {
    var words = new TreeMap<String, Integer>();
    for (int index = 0; index < count; index++) {
      words.merge(String.valueOf(index * 37 % 1009), 1, Integer::sum);
    }
    return words.size();
  }

  public static void main(String[] arguments) {
    long end = System.nanoTime() + 1_000_000_000L * Long.parseLong(arguments[0]);
    while (System.nanoTime() < end) {
      respond(5000);
    }
  }
}
